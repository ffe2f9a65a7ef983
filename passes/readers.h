#pragma once

#include "graph/rewriter.h"

namespace graven::passes {

// Whether a variable of the source graph goes only into fused loops, which read a slice at no cost.
bool is_read_by_loops(const Rewriter& rewriter, Var var);

}  // namespace graven::passes
