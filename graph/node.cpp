#include "graph/node.h"

namespace graven {

Vars Node::outputs() const {
  Vars vars;
  for (size_t index = 0; index < output_types.size(); ++index) vars.push_back(output(index));
  return vars;
}

std::string describe(const NodeSpec& node) {
  if (node.origin.names.empty()) return std::string(node.type->name);
  return fmt::format("{} '{}'", node.type->name, node.origin.names.front());
}

Operands operands_of(const NodeSpec& node) {
  Operands operands{.dims = node.dims, .value = node.value, .bodies = node.bodies};
  for (Var input : node.inputs) {
    operands.types.push_back(input.type());
    operands.constants.push_back(input.constant());
  }
  return operands;
}

}  // namespace graven
