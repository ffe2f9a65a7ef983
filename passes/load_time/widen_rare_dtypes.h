#pragma once

#include "dnn/device.h"
#include "graph/graph.h"

namespace graven::passes::load_time {

// The graphs with bfloat16 computed in float32, and with rare integers computed in int64 wherever the device
// has no kernel for them. Integers wrap as they would in their own type.
std::vector<GraphPtr> widen_rare_dtypes(std::vector<GraphPtr> graphs, const dnn::Device& device);

}  // namespace graven::passes::load_time
