#pragma once

#include "graph/graph.h"

namespace graven::training {

// The inference graph of the named outputs: states become constants, BatchNorm uses its running statistics,
// and the updates and the inputs that are no longer read are gone.
GraphPtr freeze(const Graph& graph, const std::vector<std::string>& outputs);

}  // namespace graven::training
