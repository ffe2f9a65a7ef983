#pragma once

#include <functional>

#include "graph/graph.h"

// Copies of a graph with other inputs and outputs. A merged decoder is one If, so these reach into branches.
namespace graven::passes {

// The If that gives all outputs, if nothing else depends on it. Else null.
const Node* closing_if(const Graph& graph);

// Shows a variable of the outermost graph in the one that is being built.
using Capture = std::function<Var(Var)>;
// From the copies of the outputs to the new results.
using Finish = std::function<Vars(Vars outputs, const Capture& capture)>;

// Copies `source` into `target`, with `inputs` in place of its own, and gives the results. Where it closes
// with an If, `finish` is applied in each branch, and the transposes and casts that make an input move there.
Vars restate(const Graph& source, Graph& target, const Vars& inputs, const Finish& finish);

}  // namespace graven::passes
