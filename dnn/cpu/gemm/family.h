#pragma once

#include "dnn/kernel_table.h"

// One GEMM driver over three micro-kernels, and MatMul on it or on operands as they lie.
namespace graven::dnn::cpu {

Algorithms matmul_algorithms();
Algorithms unpacked_matmul_algorithms();

Preference select_matmul(const Problem& problem);

}  // namespace graven::dnn::cpu
