#pragma once

#include <cstdint>

#include "dnn/cpu/simd/activation.h"

namespace graven::dnn::cpu::simd {

// Rows of the register tile. Blocks whose rows are a multiple of this run fastest.
inline constexpr int kTileRows = 6;

// out = activation(A B + bias + addend), for one block that fits the caches.
template <class T>
struct BasicGemmBlock {
  int64_t m, n;

  // A row of A is `segments` runs of `k` elements. Run s of row r starts at
  // a_runs[s * a_stride + r] + a_offset or, without a table, at a + r * a_stride.
  const T* a = nullptr;
  const T* const* a_runs = nullptr;
  const T* zeros = nullptr;  // The entry of the table for runs that may be skipped.
  int64_t a_stride, a_offset = 0;
  int64_t segments = 1, k;

  // B is packed in panels, zero-filled at the right: panel[row * panel_width + column].
  const T* b;
  int64_t panel_stride, panel_width;
  const T* b_next = nullptr;  // The panel that will be needed after this block; it is fetched meanwhile.

  T* out;
  int64_t out_stride;
  const T* bias = nullptr;    // Per column.
  const T* addend = nullptr;  // Strided like `out`, and may be `out`.
  BasicActivation<T> activation;

  T* scratch = nullptr;    // Of BasicGemm::scratch_size.
  bool repeats_a = false;  // The last block with this scratch had the same A.
  T* memo = nullptr;       // The part of the scratch that keeps what a micro-kernel has found out about A.

  // The part of the activation that is not a clamp.
  void finish() const {
    if (out_stride == n) return activation.finish(out, m * n);
    for (int64_t row = 0; activation.function != nullptr && row < m; ++row)
      activation.finish(out + row * out_stride, n);
  }
  const T* run_of(int64_t row, int64_t segment) const {
    return a_runs != nullptr ? a_runs[segment * a_stride + row] + a_offset : a + row * a_stride;
  }
};

using GemmBlock = BasicGemmBlock<float>;

template <class T>
struct GemmKernels {
  const char* target;
  int64_t lanes;
  int64_t (*panel_width)(int64_t columns);
  void (*multiply)(const BasicGemmBlock<T>& block);
};

// For the best instruction set of this processor. T is float or double.
template <class T = float>
const GemmKernels<T>& gemm_kernels();

}  // namespace graven::dnn::cpu::simd
