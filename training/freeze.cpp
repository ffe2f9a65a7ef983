#include "training/freeze.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/random.h"
#include "opr/state.h"

namespace graven::training {
namespace {

Replacement without_state(Rewriter& rewriter, const Node& node, const Vars& inputs) {
  if (node.is<opr::State>()) return opr::constant(rewriter.graph(), node.value);
  if (node.is<opr::Update>()) return inputs[0];
  if (node.is<opr::Dropout>())
    return Vars{inputs[1], opr::filled(rewriter.graph(), DType::Bool, 1, inputs[1].shape())};
  const auto* param = node.as<opr::BatchNorm>();
  if (param == nullptr || param->mode != schema::BatchNormMode::Training || inputs.size() != 5) return {};
  const Var y = opr::batch_norm(inputs, {.epsilon = param->epsilon})[0];
  return Vars{y, inputs[3], inputs[4], inputs[3], 1 / opr::sqrt(inputs[4] + param->epsilon)};
}

const Output& output_named(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.outputs(), name, &Output::name);
  if (found == graph.outputs().end()) {
    fail("the model has no output named '{}'; it has {}", name, join(graph.outputs(), ", ", &Output::name));
  }
  return *found;
}

// A graph always keeps its inputs, so this copies only those that are read.
GraphPtr with_outputs(const Graph& source, const std::vector<std::string>& names) {
  std::vector<bool> needed(source.nodes().size());
  for (const std::string& name : names) needed[output_named(source, name).var.node->id] = true;
  for (auto node = source.nodes().rbegin(); node != source.nodes().rend(); ++node) {
    // Later nodes may use its symbol without reading it.
    if (!node->new_symbols().empty()) needed[node->id] = true;
    for (Var input : node->inputs) needed[input.node->id] = needed[input.node->id] || needed[node->id];
  }
  const auto target = std::make_shared<Graph>();
  const Vars copies = copy_nodes(source, *target, [&](const Node& node) { return needed[node.id]; });
  for (const std::string& name : names) target->add_output(name, copies[output_named(source, name).var.id()]);
  return target;
}

}  // namespace

GraphPtr freeze(const Graph& graph, const std::vector<std::string>& outputs) {
  const auto rule = [](Rewriter& rewriter, const Node& node, const Vars& inputs) {
    return without_state(rewriter, node, inputs);
  };
  return with_outputs(*rewrite(graph, rule), outputs);
}

}  // namespace graven::training
