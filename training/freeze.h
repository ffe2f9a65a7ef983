#pragma once

#include "graph/graph.h"

namespace graven::training {

// The named outputs of a training step, from the same states but without changing them: the updates and
// dropout are gone, BatchNorm uses its running statistics, and the inputs that are no longer read are
// dropped.
GraphPtr evaluation(const Graph& graph, const std::vector<std::string>& outputs);

// Likewise, and its states become constants.
GraphPtr freeze(const Graph& graph, const std::vector<std::string>& outputs);

// Of the states with these names, those that nothing updates become constants, which passes fold and kernels
// pack.
GraphPtr freeze_untrained(const Graph& graph, const std::vector<std::string>& parameters);

}  // namespace graven::training
