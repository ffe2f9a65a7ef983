#pragma once

#include "dnn/device.h"
#include "graph/graph.h"

namespace graven::passes::load_time {

// The graphs with their arithmetic in `narrow`, float16 or bfloat16, done in float32. Inputs and
// outputs keep their types, and a Cast to `narrow` still rounds. Weights go through a Cast, for
// expand_weights. On the CPU, a node that only selects among elements that are stored in `narrow` stays as it
// is. On a GPU, so does any that its kernels compute well in `narrow`.
std::vector<GraphPtr> widen_float16(std::vector<GraphPtr> graphs, const dnn::Device& device,
                                    DType narrow = DType::Float16);

}  // namespace graven::passes::load_time
