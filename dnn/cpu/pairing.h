#pragma once

#include <algorithm>

#include "base/tensor.h"
#include "dnn/cpu/simd/gemm.h"
#include "dnn/cpu/simd/pairing.h"
#include "dnn/cpu/thread_pool.h"

namespace graven::dnn::cpu {

// A matrix product with fewer multiplications, for processors whose adders work beside their multipliers.
// Some terms along the depth are taken in pairs that share one (S. Winograd, "A New Algorithm for Inner
// Product", 1968):
//
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two products are summed once per row of A and once per column of B. Adding a to b keeps their
// digits only if they are alike in size, so both are scaled by powers of two, one chunk of depth at a time.
// Where the weights of a column stay too unlike, that chunk of its panel is multiplied without pairs.
//
// A pair takes extra instructions, and that costs speed while another thread shares the core.
//
// B is packed in panels as usual. Each panel is followed by its notes for every chunk, and the last one by
// the scales of B's rows.
class Pairing {
 public:
  // `weights` is B if it is a constant, and `run` the length of the stretches in which a row of A lies.
  static bool supports(const Tensor& weights, int64_t run);
  // Whether it is faster on this processor. The rows do not count, so that a new batch size seldom packs
  // again.
  static bool pays(int64_t columns, int64_t depth, int threads);

  // The scratch holds `rows` rows, and taller blocks go in turns.
  Pairing(int64_t rows, int64_t columns, int64_t depth);

  int64_t chunk_count() const { return chunks_; }
  int64_t panel_size() const { return (depth_ + chunks_ * simd::kNoteCount) * kernels_->panel_width; }
  int64_t packed_size() const;
  int64_t scratch_size() const { return at_once_ * copy_size_; }
  bool copies_whole_rows() const { return at_once_ == chunks_; }

  // Once the rows of this chunk have been packed in all panels.
  void balance(float* packed, int64_t chunk) const;
  // `packed` is the start of B, and the block's own b one of its panels.
  void multiply(const simd::GemmBlock& block, const float* packed) const;

 private:
  int64_t start_of(int64_t chunk) const { return std::min(depth_, chunk * chunk_depth_); }
  void multiply_held_rows(const simd::GemmBlock& block, const float* packed) const;
  void multiply_panel(const simd::GemmBlock& block, int64_t column, const float* panel, Range chunks,
                      const float* next) const;

  const simd::PairingKernels* kernels_ = simd::pairing_kernels();
  int64_t held_rows_, depth_, chunks_, chunk_depth_, panels_;
  int64_t copy_size_;  // Of one chunk of A.
  int64_t at_once_;    // Chunks.
};

}  // namespace graven::dnn::cpu
