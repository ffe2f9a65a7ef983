#pragma once

#include "dnn/kernel_table.h"

// cuBLASLt and cuDNN.
namespace graven::dnn::cuda {

Algorithms cublas_algorithms();
Algorithms cudnn_algorithms();
Algorithms cudnn_attention_algorithms();

// cuBLAS's first choice for a MatMul, or null.
KernelPtr cublas_gemm(const Problem& problem);

}  // namespace graven::dnn::cuda
