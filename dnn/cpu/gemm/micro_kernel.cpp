#include "dnn/cpu/gemm/micro_kernel.h"
#include "dnn/cpu/gemm/gemv_simd.h"
#include "dnn/cpu/gemm/sparse.h"

namespace graven::dnn::cpu {
namespace {

// Fewer would leave the multipliers waiting for their own results.
constexpr int64_t kLeastWidePanels = 4;
// Each pair of rows reads all of B.
constexpr int64_t kMostGemvRows = 4;

}  // namespace

std::string_view algorithm_name(MicroKernelKind kind) {
  constexpr std::string_view kNames[] = {"gemm", "gemv", "gemm_sparse"};
  return kNames[static_cast<int>(kind)];
}

bool supports(MicroKernelKind kind, const GemmShape& shape) {
  if (kind == MicroKernelKind::Gemv) return shape.m <= kMostGemvRows;
  return kind == MicroKernelKind::Tiles || has_sparse_gemm();
}

template <>
MicroKernel<double> micro_kernel(MicroKernelKind /*kind*/) {
  return {simd::gemm_kernels<double>().multiply};
}

template <>
MicroKernel<float> micro_kernel(MicroKernelKind kind) {
  if (kind == MicroKernelKind::Gemv) return {simd::gemv_function(), kLeastWidePanels};
  if (kind == MicroKernelKind::Sparse)
    return {multiply_sparse, kLeastWidePanels, 4 * simd::kMostMaskedTerms, sparse_scratch_size,
            sparse_memo_size};
  return {simd::gemm_kernels().multiply};
}

}  // namespace graven::dnn::cpu
