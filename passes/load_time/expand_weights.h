#pragma once

#include "dnn/device.h"
#include "graph/graph.h"

namespace graven::passes::load_time {

// The graphs with each narrow weight that they would convert in every run, by a Cast or a
// BlockQuantizedGather, converted once. Weights that the graphs share stay shared. A product on the CPU, or
// in a decoder, reads its weights as they are stored instead.
std::vector<GraphPtr> expand_weights(std::vector<GraphPtr> graphs, const dnn::Device& device);

}  // namespace graven::passes::load_time
