#pragma once

#include "dnn/kernel_table.h"

// One GEMM driver over three micro-kernels, and MatMul on it.
namespace graven::dnn::cpu {

Algorithms matmul_algorithms();

Preference select_matmul(const Problem& problem);

}  // namespace graven::dnn::cpu
