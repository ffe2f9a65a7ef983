#pragma once

#include <map>

#include "opr/layout.h"

namespace graven::passes::load_time {

// Copies the node onto inputs of another precision, and casts its results back to their dtypes. By the id of
// each cast, `uncast` gets the result before it, for the nodes that follow in that precision.
inline Vars copy_and_cast_back(const Node& node, const Vars& inputs, std::map<size_t, Var>& uncast) {
  Vars outputs = inputs[0].graph().shallow_copy(node, inputs).outputs();
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Var computed = outputs[index];
    outputs[index] = opr::cast(computed, node.output(index).dtype());
    if (outputs[index] != computed) uncast[outputs[index].id()] = computed;
  }
  return outputs;
}

}  // namespace graven::passes::load_time
