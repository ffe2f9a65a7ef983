#include "editing/network.h"

#include <algorithm>

#include "base/patterns.h"
#include "opr/layout.h"

namespace graven {
namespace {

Vars with_rewritten_bodies(Graph& target, const Node& node, const Vars& inputs, Rule rule) {
  if (node.bodies.empty()) return target.shallow_copy(node, inputs).outputs();
  std::vector<GraphPtr> bodies;
  for (const GraphPtr& body : node.bodies) bodies.push_back(rewrite_with_bodies(*body, rule));
  NodeSpec spec = static_cast<const NodeSpec&>(node);
  spec.inputs = inputs;
  spec.bodies = std::move(bodies);
  return target.add(std::move(spec)).outputs();
}

}  // namespace

Var Network::tensor(const std::string& name) const {
  for (const Output& output : graph->outputs()) {
    if (output.name == name) return output.var;
  }
  for (Var input : graph->inputs()) {
    if (input.node->name() == name) return input;
  }
  if (const auto found = tensors.find(name); found != tensors.end()) return found->second;
  std::vector<std::string> known = unique_names(*graph);
  if (const auto found = std::ranges::find(known, name); found != known.end())
    return graph->nodes()[found - known.begin()].output();
  if (!tensors.empty()) known.clear();
  for (const auto& [other, var] : tensors) known.push_back(other);
  for (const Output& output : graph->outputs()) known.push_back(output.name);
  fail("the model has no tensor named '{}'; {}", name, most_alike(known, name));
}

Network rewrite(const Network& network, Rule rule) {
  Vars replacements(network.graph->var_count());
  const auto recording = [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    Vars results = rule(rewriter, node, inputs).vars;
    if (results.empty()) results = with_rewritten_bodies(rewriter.graph(), node, inputs, rule);
    if (results.size() == node.output_types.size())
      std::ranges::copy(results, &replacements[node.output().id()]);
    return results;
  };
  Network result{rewrite(*network.graph, recording), {}, network.metadata};
  for (const auto& [name, var] : network.tensors) {
    if (replacements[var.id()]) {
      result.tensors[name] = replacements[var.id()];
    } else if (var.node->is<opr::Transpose>() && replacements[var.node->inputs[0].id()]) {
      // How a compiled file gives a tensor in the layout of its source.
      result.tensors[name] =
          opr::transpose(replacements[var.node->inputs[0].id()], var.node->as<opr::Transpose>()->permutation);
    }
  }
  return result;
}

std::vector<std::string> unique_names(const Graph& graph) {
  std::map<std::string, const Node*, std::less<>> owners;
  const auto is_port = [](const Node* node) {
    return node != nullptr && (node->type->role == Role::Input || node->type->role == Role::State);
  };
  const auto claim = [&](const Node& node) {
    if (node.name().empty()) return;
    const Node*& owner = owners[std::string(node.name())];
    if (!is_port(owner)) owner = &node;
  };
  for (const Node& node : graph.nodes()) claim(node);
  for (const Node* node : graph.live_nodes()) claim(*node);

  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    std::string name(node.name().empty() ? node.type->name : node.name());
    if (node.name().empty() || owners.at(name) != &node) {
      do {
        name += fmt::format("#{}", node.id);
      } while (!owners.try_emplace(name, &node).second);
    }
    names.push_back(std::move(name));
  }
  return names;
}

}  // namespace graven
