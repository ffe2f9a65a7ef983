#include "importer/kept_checks.h"

#include <algorithm>

#include "opr/shape_check.h"

namespace graven::importer {
namespace {

// Any other node was checked in full when it was built.
bool has_variable_operands(const Node& node) {
  const auto varies = [](Var input) { return !to_shape(input.shape()); };
  return std::ranges::any_of(node.inputs, varies) || (!node.inputs.empty() && !to_shape(node.dims));
}

}  // namespace

void keep_checks(Graph& graph, const Vars& read) {
  const size_t count = graph.nodes().size();
  std::vector<bool> needs_check(count);
  for (Var var : read) {
    if (var) needs_check[var.node->id] = true;
  }
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!needs_check[node->id]) continue;
    for (Var input : node->inputs) needs_check[input.node->id] = true;
  }
  for (const Node* node : graph.live_nodes()) needs_check[node->id] = false;
  for (size_t id = 0; id < count; ++id) {
    if (needs_check[id] && has_variable_operands(graph.nodes()[id])) opr::check_shapes(graph.nodes()[id]);
  }
}

}  // namespace graven::importer
