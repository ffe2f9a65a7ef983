#pragma once

#include "dnn/kernel_table.h"

// Weights of 2 to 16 bits beside float32 activations, which kernels read without a wider copy.
namespace graven::dnn::cpu {

Algorithms block_gather_algorithms();
Algorithms narrow_grouped_matmul_algorithms();
Algorithms narrow_matmul_algorithms();

Preference select_narrow_matmul(const Problem& problem);

}  // namespace graven::dnn::cpu
