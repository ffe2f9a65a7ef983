#pragma once

#include "dnn/kernel_table.h"

// Flash attention.
namespace graven::dnn::cpu {

Algorithms packed_attention_algorithms();
Algorithms unpacked_attention_algorithms();
Algorithms linear_attention_algorithms();

Preference select_attention(const Problem& problem);

}  // namespace graven::dnn::cpu
