#pragma once

#include "dnn/device.h"
#include "graph/graph.h"

namespace graven::passes::load_time {

// The graph with its float16 arithmetic done in float32, which is what a CPU is fast at. Inputs and outputs
// keep their types, and a Cast to float16 still rounds.
GraphPtr widen_float16(GraphPtr graph, const dnn::Device& host);

}  // namespace graven::passes::load_time
