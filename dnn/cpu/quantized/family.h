#pragma once

#include "dnn/kernel_table.h"

// The operators on 8-bit tensors.
namespace graven::dnn::cpu {

Algorithms quantized_depthwise_algorithms();
Algorithms quantized_gemm_algorithms();
Algorithms quantized_unpacked_algorithms();
Algorithms quantized_weightless_algorithms();
Algorithms quantized_winograd_algorithms();

Preference select_quantized(const Problem& problem);

}  // namespace graven::dnn::cpu
