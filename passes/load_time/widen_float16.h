#pragma once

#include "dnn/device.h"
#include "graph/graph.h"

namespace graven::passes::load_time {

// The graphs with their float16 arithmetic done in float32, which is what a CPU is fast at. Inputs and
// outputs keep their types, and a Cast to float16 still rounds. Weights that the graphs share stay shared.
std::vector<GraphPtr> widen_float16(std::vector<GraphPtr> graphs, const dnn::Device& host);

}  // namespace graven::passes::load_time
