#pragma once

#include "graph/graph.h"

namespace graven::passes {

bool has_cache(const Graph& graph);

// For a graph with a cache, once its weights have their last form. It changes the order of nodes and the
// layout of weights, in bodies too, and no result.
GraphPtr arrange_decoder(const Graph& graph);

}  // namespace graven::passes
