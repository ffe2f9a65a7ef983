#pragma once

#include "dnn/cpu/gemm/sparse_simd.h"

namespace graven::dnn::cpu {

// A GEMM that takes one row of A at a time, across several panels of B. That gains in two ways:
//
// - It skips the zeros of each row, which after a ReLU are half its terms or more.
// - With only a row or two, the time goes to fetching B, and memory serves several streams faster than one.
//
// Each multiply-add needs a load, so a term costs more than in a register tile. B is packed as usual, and a
// block with too few zeros is left to the plain product.
class Rowwise {
 public:
  // Fewer would leave the multipliers waiting for their own results.
  static constexpr int64_t kLeastPanels = 4;

  static bool is_available() { return simd::rowwise_kernels() != nullptr; }

  // For blocks of up to `rows` rows, each of which lies in `segments` runs of `run` terms.
  Rowwise(int64_t rows, int64_t segments, int64_t run);

  // Whether it is faster on this processor.
  bool pays(int64_t columns, bool rectified) const;
  int64_t scratch_size() const;
  // False if it declines the block, which it then has not touched.
  bool multiply(const simd::GemmBlock& block) const;

 private:
  bool is_thin() const;
  simd::Terms terms_of(int64_t chunk) const;
  bool mask_zeros(const simd::GemmBlock& block, simd::MaskedTerms* rows) const;
  void multiply_columns(const simd::GemmBlock& block, simd::RowwisePass pass, const float* next) const;

  const simd::RowwiseKernels* kernels_ = simd::rowwise_kernels();
  int64_t rows_, run_, chunks_per_run_, chunks_;
};

}  // namespace graven::dnn::cpu
