#pragma once

#include "dnn/cpu/gemm/epilogue.h"
#include "dnn/cpu/gemm/gemm.h"

namespace graven::dnn::cpu {

// Computes some output pixels of an NHWC convolution from their own windows and groups alone. The faster
// methods, which mix in other values and cancel them again, leave it the pixels where that would show.
// It is a GEMM of the filter as it is stored with a few im2col columns, so it needs no packed weights.
template <class T>
class DirectPixels {
 public:
  DirectPixels(const Problem& problem, WorkspaceLayout& workspace);

  // Pixels are counted over the batch.
  void compute_where(const Call& call, FunctionRef<bool(int64_t pixel)> is_wanted) const;

 private:
  static constexpr int64_t kPixels = 16;

  void compute(const Call& call, int thread, std::span<const int64_t> pixels) const;
  void im2col(const T* x, std::span<const int64_t> pixels, T* panels) const;
  void finish(const Call& call, int64_t pixel, const T* sums) const;

  const WindowGeometry g_;
  const Epilogue epilogue_;
  const Tensor constant_filter_;
  const int64_t k_ = g_.taps() * g_.group_inputs();
  const BasicGemm<T> gemm_{{g_.group_outputs(), kPixels, k_}, 1};
  WorkspaceLayout::Part<T> panels_, sums_;
};

}  // namespace graven::dnn::cpu
