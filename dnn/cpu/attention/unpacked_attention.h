#pragma once

#include "dnn/algorithm.h"

namespace graven::dnn::cpu {

// For a float32 Attention whose keys and values are really stored in that type: float32 or a narrow float.
KernelPtr unpacked_attention(const Problem& problem, DType stored);

bool prefers_unpacked_attention(const Problem& problem);

}  // namespace graven::dnn::cpu
