#pragma once

#include "dnn/kernel_table.h"

// The operators on 8-bit tensors.
namespace graven::dnn::cuda {

Algorithms quantized_gemm_algorithms();
Algorithms quantized_weightless_algorithms();

Preference select_quantized(const Problem& problem);

}  // namespace graven::dnn::cuda
