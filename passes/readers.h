#pragma once

#include "graph/rewriter.h"

namespace graven::passes {

// Whether every use of a variable of the source graph is by such a node. Being an output is another use.
bool is_read_only_by(const Rewriter& rewriter, Var var, FunctionRef<bool(const Node*)> is_such);

// Whether a variable of the source graph goes only into fused loops, which read a slice at no cost.
bool is_read_by_loops(const Rewriter& rewriter, Var var);

}  // namespace graven::passes
