#pragma once

#include "base/function_ref.h"
#include "opr/body.h"

// These add an If or a While. An extent that differs between branches or iterations becomes a new symbol.
namespace graven::opr {

// Gives the results of a branch.
using BuildBranch = FunctionRef<Vars(Body& body)>;

// The condition is a bool with one element. The branches' results must agree in dtype and rank.
Vars if_then_else(Var condition, BuildBranch if_true, BuildBranch if_false);

// Likewise, for branches that have been built already.
struct Branch {
  Body& body;
  Vars results;
};
Vars join_branches(Var condition, const Branch& if_true, const Branch& if_false);

// What one run of a loop's body gives.
struct Iteration {
  Vars carried;
  Vars rows;      // Those of all iterations are joined along axis 0.
  Var condition;  // Whether to go on. Empty for always.
};

// It is called again whenever a carried value turns out to change its shape.
using BuildIteration = FunctionRef<Iteration(Body& body, Var iteration, const Vars& carried)>;

struct LoopBounds {
  Var limit;      // On the number of iterations: an int64 with one element. Empty for none.
  Var condition;  // Whether to start. Empty for always.
  // Builds the body for carried values of any shape at once, and not first for those that they start with.
  bool shapes_vary = false;
};

// Gives the last carried values, then the joined rows.
Vars while_loop(Graph& graph, const LoopBounds& bounds, const Vars& initial, BuildIteration build);

}  // namespace graven::opr
