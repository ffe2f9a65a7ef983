#pragma once

#include "dnn/algorithm.h"

namespace graven::dnn::cpu {

// GatherElements or ScatterElements, where input 1 has this shape and stands for its broadcast.
KernelPtr index_elements(const Problem& problem, const Shape& stored_indices);

}  // namespace graven::dnn::cpu
