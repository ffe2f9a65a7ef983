#pragma once

#include "graph/graph.h"

namespace graven::passes {

// Whether a foldable node's results are too much larger than its inputs to compute while compiling.
bool outgrows(const Node& node);

}  // namespace graven::passes
