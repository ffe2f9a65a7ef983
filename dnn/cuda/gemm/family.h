#pragma once

#include "dnn/kernel_table.h"

// MatMul, and convolution as an implicit GEMM.
namespace graven::dnn::cuda {

Algorithms broadcast_gemm_algorithms();
Algorithms dot_algorithms();
Algorithms implicit_gemm_algorithms();
Algorithms mma_gemm_algorithms();

// For a MatMul, or a forward convolution that is not depthwise.
Preference select_gemm(const Problem& problem);
Preference select_matmul(const Problem& problem);

}  // namespace graven::dnn::cuda
