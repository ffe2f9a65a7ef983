#include "training/freeze.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "editing/network.h"
#include "opr/elemwise.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/random.h"
#include "opr/state.h"

namespace graven::training {
namespace {

Replacement for_inference(Rewriter& rewriter, const Node& node, const Vars& inputs) {
  if (node.is<opr::Update>()) return inputs[0];
  if (node.is<opr::Dropout>())
    return Vars{inputs[1], opr::filled(rewriter.graph(), DType::Bool, 1, inputs[1].shape())};
  const auto* param = node.as<opr::BatchNorm>();
  if (param == nullptr || param->mode != schema::BatchNormMode::Training || inputs.size() != 5) return {};
  const Var y = opr::batch_norm(inputs, {.epsilon = param->epsilon})[0];
  return Vars{y, inputs[3], inputs[4], inputs[3], 1 / opr::sqrt(inputs[4] + param->epsilon)};
}

void warn_of_random_numbers(const Graph& graph) {
  const auto nodes = live_nodes_with_bodies(graph);
  const auto drawing = std::ranges::find_if(nodes, &Node::is<opr::Random>);
  if (drawing == nodes.end()) return;
  log::warning(fmt::format(
      "{} is no dropout that Graven knows, so it draws random numbers in evaluation too. If it is meant for "
      "training alone, load the trained weights into the source model and compile that",
      describe(**drawing)));
}

GraphPtr with_constants(const Graph& graph, FunctionRef<bool(const Node&)> is_fixed) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars&) -> Replacement {
    return node.is<opr::State>() && is_fixed(node) ? opr::constant(rewriter.graph(), node.value) : Var();
  });
}

}  // namespace

GraphPtr evaluation(const Graph& graph, const std::vector<std::string>& outputs) {
  for (const std::string& name : outputs) {
    if (std::ranges::count(graph.outputs(), name, &Output::name) == 0)
      fail("the model has no output named '{}'; it has {}", name, join(graph.outputs(), ", ", &Output::name));
  }
  const auto rule = [](Rewriter& rewriter, const Node& node, const Vars& inputs) {
    return for_inference(rewriter, node, inputs);
  };
  GraphPtr result = cut({rewrite_with_bodies(graph, rule)}, outputs).graph;
  warn_of_random_numbers(*result);
  return result;
}

GraphPtr freeze(const Graph& graph, const std::vector<std::string>& outputs) {
  return with_constants(*evaluation(graph, outputs), [](const Node&) { return true; });
}

GraphPtr freeze_untrained(const Graph& graph, const std::vector<std::string>& parameters) {
  std::set<std::string_view> untrained(parameters.begin(), parameters.end());
  for (const Node& node : graph.nodes()) {
    if (node.is<opr::Update>()) untrained.erase(node.inputs[1].node->name());
  }
  return with_constants(graph, [&](const Node& state) { return untrained.contains(state.name()); });
}

}  // namespace graven::training
