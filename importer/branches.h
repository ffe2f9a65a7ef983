#pragma once

#include "importer/target.h"
#include "importer/value.h"

namespace graven::importer {

// One side of an If, while it is being converted.
struct Branch {
  explicit Branch(Target& outer) : body(outer.graph()), target(body, outer) {}

  opr::Body body;
  Target target;
  Values results;
};

// The first result that is a tensor of another rank in each branch.
std::optional<size_t> result_of_two_ranks(const Branch& if_true, const Branch& if_false);

// Adds the If, and gives its results.
Values join_results(Var condition, Branch& if_true, Branch& if_false);

}  // namespace graven::importer
