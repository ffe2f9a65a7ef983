#pragma once

#include "dnn/kernel_table.h"

// Flash attention.
namespace graven::dnn::cuda {

Algorithms attention_algorithms();
Algorithms decode_attention_algorithms();

// Whether there are too few queries for the tensor cores.
bool prefers_decode_attention(const Problem& attention);
Preference select_attention(const Problem& problem);

}  // namespace graven::dnn::cuda
