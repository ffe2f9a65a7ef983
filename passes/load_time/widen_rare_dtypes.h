#pragma once

#include "dnn/device.h"
#include "graph/graph.h"

namespace graven::passes::load_time {

// The graphs with bfloat16 computed in float32 where the device needs that, and Reduce and MatMul of rare
// integers in int64. Those wrap as they would in their own type.
std::vector<GraphPtr> widen_rare_dtypes(std::vector<GraphPtr> graphs, const dnn::Device& device);

}  // namespace graven::passes::load_time
