#pragma once

#include <cstdint>
#include <string_view>
#include "dnn/cpu/gemm/tiles_simd.h"

namespace graven::dnn::cpu {

// A row of A has `k` elements in all, and lies in `segments` runs of equal length.
struct GemmShape {
  int64_t m, n, k;
  int64_t segments = 1;

  int64_t run() const { return k / segments; }
};

// Multiplies one block that fits the caches. All micro-kernels read the same packed B, and add the terms of a
// sum in the same order, so the choice among them changes no result.
template <class T>
struct MicroKernel {
  using Sizing = int64_t (*)(const GemmShape& block);

  void (*multiply)(const simd::BasicGemmBlock<T>& block);
  // Above 1 if it takes a row of A across so many panels at once. It then gets fewer tasks, and wider ones.
  int64_t least_panels = 1;
  int64_t most_held_k = INT64_MAX;  // How much of each row of A it needs in the cache at a time.
  Sizing scratch_size = nullptr, memo_size = nullptr;
};

enum class MicroKernelKind : uint8_t {
  Tiles,   // Register tiles of several rows and one panel.
  Gemv,    // A row or two across several panels, which memory serves faster than one.
  Sparse,  // See sparse.h.
};

// The algorithm that a MatMul or a convolution has with it.
std::string_view algorithm_name(MicroKernelKind kind);
// Doubles have only tiles.
bool supports(MicroKernelKind kind, const GemmShape& shape);

template <class T>
MicroKernel<T> micro_kernel(MicroKernelKind kind);
template <>
MicroKernel<float> micro_kernel(MicroKernelKind kind);
template <>
MicroKernel<double> micro_kernel(MicroKernelKind kind);

}  // namespace graven::dnn::cpu
