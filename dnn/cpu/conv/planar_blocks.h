#pragma once

#include <array>

#include "dnn/geometry.h"

namespace graven::dnn::cpu {

// Cuts the positions of a sliding window into blocks, and copies what a block reads of one group: as a plane
// for each channel, with its padding. Each line is split by its pixels' remainder to the stride, so that any
// tap of neighbouring positions reads neighbouring elements.
class PlanarBlocks {
 public:
  struct Block {
    int64_t sample, group, plane;
    Range lines, columns;
  };

  // Of `window` it reads the axes, the batch and the input channels with their groups.
  PlanarBlocks(const WindowGeometry& window, int threads);

  int64_t count() const { return g_.batch * g_.groups * g_.depth.out * line_blocks_ * column_blocks_; }
  Block operator[](int64_t index) const;
  int64_t most_columns() const { return columns_; }
  int64_t most_lines() const { return ceil_div(g_.height.out, line_blocks_); }

  int64_t copy_size() const { return reads_in_place_ ? 0 : g_.group_inputs() * channel_stride_; }
  // Gives the copy, or the place in an image that already has this form.
  const float* copy(const float* image, const Block& block, float* to) const;
  // Where a tap of a block's first position lies in the copy.
  int64_t offset_of(const std::array<int64_t, 3>& tap, int64_t channel) const;
  // From one line of positions to the next.
  int64_t line_step() const { return g_.height.stride * line_stride_; }

 private:
  void copy_plane(const float* plane, Range lines, Range columns, float* to) const;

  WindowGeometry g_;
  ImageStrides strides_;
  bool reads_in_place_;
  int64_t column_blocks_, columns_, line_blocks_;
  int64_t phase_stride_, line_stride_, plane_stride_, channel_stride_;
};

}  // namespace graven::dnn::cpu
