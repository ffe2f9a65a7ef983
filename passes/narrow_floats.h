#pragma once

#include <set>

#include "graph/graph.h"

namespace graven::passes {

// Variables by their graph and id, which tells those of different bodies apart.
using VarSet = std::set<std::pair<const Graph*, size_t>>;

// Computes in `narrow`, float16 or bfloat16, where that is safe, in bodies too. Inputs and outputs keep their
// types. A node that reads or writes one of `too_large` stays float32. It rounds, so it is not in the
// pipeline.
GraphPtr narrow_floats(const Graph& graph, DType narrow, const VarSet& too_large = {});

// The largest finite value of float16 or bfloat16.
constexpr double largest_of(DType narrow) {
  return narrow == DType::Float16 ? 65504 : 0x1.fep127;
}

}  // namespace graven::passes
