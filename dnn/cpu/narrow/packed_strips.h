#pragma once

#include <optional>

#include "dnn/cpu/narrow/strips.h"
#include "dnn/cpu/packed_operand.h"

namespace graven::dnn::cpu {

simd::WeightFormat weight_format(const Problem& problem);

// The weights of a block-quantised product or a NarrowMatMul as strips. Every algorithm reads this one copy,
// which is as large as the weights are in the file.
class PackedStrips {
 public:
  PackedStrips(const Problem& problem, int64_t strip_width, WorkspaceLayout& workspace);
  PackedStrips(const PackedStrips&) = delete;
  PackedStrips& operator=(const PackedStrips&) = delete;

  int64_t count() const { return ceil_div(columns_, width_); }
  int64_t width() const { return width_; }
  Range columns_of(Range strips) const {
    return {strips.begin * width_, std::min(strips.end * width_, columns_)};
  }
  // Without its addresses.
  const simd::Strips& layout() const { return layout_; }

  void prepare(Weights& weights, Stream& stream);
  // Once in a run, since it packs what is not constant.
  simd::Strips get(const Call& call) const;

 private:
  // Writes so many columns, from this one on, as the rows of a strip.
  using PackStrip = std::function<void(const void* source, Range columns, void* strip)>;

  void lay_out_codes(const Problem& problem, WorkspaceLayout& workspace);
  void lay_out_floats(const Problem& problem, WorkspaceLayout& workspace);
  PackedOperand per_block(const Problem& problem, size_t input, WorkspaceLayout& workspace) const;
  PackedOperand in_strips(const Problem& problem, size_t input, std::string_view form, int64_t strip_bytes,
                          PackStrip pack_strip, WorkspaceLayout& workspace) const;

  int64_t columns_, width_;
  simd::Strips layout_{};
  PackedOperand weights_;
  std::optional<PackedOperand> scales_, zero_points_;
};

}  // namespace graven::dnn::cpu
