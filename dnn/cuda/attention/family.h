#pragma once

#include "dnn/kernel_table.h"

// Flash attention.
namespace graven::dnn::cuda {

Algorithms attention_algorithms();

Preference select_attention(const Problem& problem);

}  // namespace graven::dnn::cuda
