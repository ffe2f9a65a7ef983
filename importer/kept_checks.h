#pragma once

#include "graph/graph.h"

namespace graven::importer {

// `read` holds what the model's nodes read. Where only the shape of one matters, as to Shape, nothing will
// compute it. This adds a check for each such node, so that extents that it could not work on are refused.
// `results` are to become the graph's outputs.
void keep_checks(Graph& graph, const Vars& read, const Vars& results);

}  // namespace graven::importer
