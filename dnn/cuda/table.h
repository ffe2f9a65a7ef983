#pragma once

#include "dnn/device.h"

namespace graven::dnn::cuda {

const Algorithms& algorithms() noexcept;

// The families, a file each.
Algorithms attention_algorithms();
Algorithms cublas_algorithms();
Algorithms cudnn_algorithms();
Algorithms depthwise_algorithms();
Algorithms direct_algorithms();
Algorithms elemwise_algorithms();
Algorithms implicit_gemm_algorithms();
Algorithms layout_algorithms();
Algorithms normalization_algorithms();
Algorithms portable_algorithms();
Algorithms quantized_gemm_algorithms();
Algorithms quantized_row_algorithms();
Algorithms reduction_algorithms();
Algorithms im2col_algorithms();
Algorithms winograd_algorithms();

// cuBLAS's first choice for a MatMul, or null.
KernelPtr cublas_gemm(const Problem& problem);
// If the rule would choose depthwise_strips, such a kernel that leaves its shares in the workspace; else
// null.
KernelPtr depthwise_with_shares(const Problem& problem);

// An Add of two tensors of one shape, and a LayerNorm.
Fusion fuse_residual_norm(std::span<const Problem> chain);
// A mean over the image and two 1x1 convolutions.
Fusion fuse_squeeze_excite(std::span<const Problem> chain);
// The same after a depthwise convolution, which sums its results as it writes them.
Fusion fuse_depthwise_squeeze_excite(std::span<const Problem> chain);
// A multiplication by a factor for each sample and channel, and a 1x1 convolution.
Fusion fuse_gated_convolution(std::span<const Problem> chain);
// A Cast to float16, a Transpose to NHWC and a convolution of few channels.
Fusion fuse_stem(std::span<const Problem> chain);

// The call as a later member of a fused chain sees it.
inline Call from_input(const Call& call, size_t first) {
  return {call.inputs + first, call.outputs, call.workspace, call.stream};
}

// The rows once for each operator.
Algorithms for_operators(std::initializer_list<std::string_view> operators, const Algorithms& rows);

}  // namespace graven::dnn::cuda
