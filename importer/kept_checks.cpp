#include "importer/kept_checks.h"

#include <algorithm>

#include "opr/control.h"
#include "opr/shape_check.h"

namespace graven::importer {
namespace {

// Any other node was checked in full when it was built.
bool has_variable_operands(const Node& node) {
  const auto varies = [](Var input) { return !to_shape(input.shape()); };
  return std::ranges::any_of(node.inputs, varies) || (!node.inputs.empty() && !to_shape(node.dims));
}

// By node id: these and all that they are computed from.
std::vector<bool> with_sources(const Graph& graph, const Vars& vars) {
  std::vector<bool> is_marked(graph.nodes().size());
  for (Var var : vars) is_marked[var.node->id] = true;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!is_marked[node->id]) continue;
    for (Var input : node->inputs) is_marked[input.node->id] = true;
  }
  return is_marked;
}

// A run would trust an input that only branches seem to read, although its shape has been read outside them.
void keep_inputs_checked(Graph& graph, const std::vector<bool>& is_read) {
  Vars inputs;
  for (const Node& node : graph.nodes()) {
    if (!node.is<opr::If>()) continue;
    std::ranges::copy_if(node.inputs, std::back_inserter(inputs), [&](Var input) {
      return input.node->type->role == Role::Input && is_read[input.node->id] && !to_shape(input.shape());
    });
  }
  if (!inputs.empty()) graph.add<opr::Require>({}, inputs, {1});
}

}  // namespace

void keep_checks(Graph& graph, const Vars& read, const Vars& results) {
  const std::vector<bool> is_read = with_sources(graph, read);
  const std::vector<bool> is_computed = with_sources(graph, results);
  keep_inputs_checked(graph, is_read);
  for (size_t id = 0; id < is_read.size(); ++id) {
    const Node& node = graph.nodes()[id];
    const bool waits_for_data = node.type->role == Role::BindsSymbol || node.type->role == Role::Control;
    if (is_read[id] && !is_computed[id] && !waits_for_data && has_variable_operands(node))
      opr::check_shapes(node);
  }
}

}  // namespace graven::importer
