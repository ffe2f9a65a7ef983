#pragma once

#include "base/function_ref.h"
#include "graph/graph.h"

namespace graven {

// Shallow-copies the wanted nodes, whose inputs must be wanted too. Gives the copy of each variable, by its
// id.
inline Vars copy_nodes(const Graph& source, Graph& target, FunctionRef<bool(const Node&)> is_wanted) {
  Vars copies(source.var_count());
  for (const Node& node : source.nodes()) {
    if (!is_wanted(node)) continue;
    Vars inputs;
    for (Var input : node.inputs) inputs.push_back(copies[input.id()]);
    for (Var copy : target.shallow_copy(node, inputs).outputs()) copies[node.output(copy.index).id()] = copy;
  }
  return copies;
}

}  // namespace graven
