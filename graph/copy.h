#pragma once

#include "graph/graph.h"

namespace graven {

// Shallow-copies a node. `copies` has the copy of each variable by its id: it gives those of the node's
// inputs, and gets those of its outputs.
inline void copy_node(const Node& node, Graph& target, Vars& copies) {
  Vars inputs;
  for (Var input : node.inputs) inputs.push_back(copies[input.id()]);
  for (Var copy : target.shallow_copy(node, inputs).outputs()) copies[node.output(copy.index).id()] = copy;
}

}  // namespace graven
