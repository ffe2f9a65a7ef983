#include "importer/node_order.h"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace graven::importer {
namespace {

using Names = std::vector<std::string_view>;

Names output_names(const OnnxGraph& graph) {
  Names names;
  for (const OnnxOutput& output : graph.outputs) names.push_back(output.name);
  return names;
}

}  // namespace

Names names_read_by(const OnnxNode& node) {
  Names names(node.inputs.begin(), node.inputs.end());
  for (const auto& [attribute, graph] : node.subgraphs) {
    Names inner = output_names(*graph);
    std::set<std::string_view> own;
    for (const OnnxInput& input : graph->inputs) own.insert(input.name);
    for (const auto& [name, value] : graph->initializers) own.insert(name);
    for (const OnnxNode& inner_node : graph->nodes) {
      std::ranges::copy(names_read_by(inner_node), std::back_inserter(inner));
      own.insert(inner_node.outputs.begin(), inner_node.outputs.end());
    }
    std::ranges::copy_if(inner, std::back_inserter(names),
                         [&](std::string_view name) { return !own.contains(name); });
  }
  return names;
}

namespace {

class Dependencies {
 public:
  explicit Dependencies(const OnnxGraph& graph) {
    std::set<std::string_view> inputs;
    for (const OnnxInput& input : graph.inputs) inputs.insert(input.name);
    for (const OnnxNode& node : graph.nodes) {
      for (const std::string& name : node.outputs) {
        if (name.empty()) continue;
        const bool is_given = graph.initializers.contains(name) || inputs.contains(name);
        require(producers_.emplace(name, &node).second && !is_given, "the value '{}' is defined twice", name);
      }
    }
  }

  // Depth first, without recursion, since a chain of nodes can be long.
  std::vector<const OnnxNode*> ordered(const std::vector<const OnnxNode*>& roots) const {
    std::vector<const OnnxNode*> order;
    std::unordered_map<const OnnxNode*, bool> is_done;
    std::vector<const OnnxNode*> stack(roots.rbegin(), roots.rend());
    while (!stack.empty()) {
      const OnnxNode* node = stack.back();
      if (const auto [state, is_new] = is_done.emplace(node, false); !is_new) {
        if (!std::exchange(state->second, true)) order.push_back(node);
        stack.pop_back();
        continue;
      }
      for (const OnnxNode* producer : producers_of(names_read_by(*node))) {
        const auto state = is_done.find(producer);
        require(state == is_done.end() || state->second, "node '{}' depends on itself", producer->name);
        stack.push_back(producer);
      }
    }
    return order;
  }

  std::vector<const OnnxNode*> producers_of(const Names& names) const {
    std::vector<const OnnxNode*> nodes;
    for (std::string_view name : names) {
      if (const auto found = producers_.find(name); found != producers_.end()) nodes.push_back(found->second);
    }
    return nodes;
  }

 private:
  std::unordered_map<std::string_view, const OnnxNode*> producers_;
};

}  // namespace

std::vector<const OnnxNode*> needed_nodes(const OnnxGraph& graph) {
  const Dependencies dependencies(graph);
  std::vector<const OnnxNode*> needed = dependencies.ordered(dependencies.producers_of(output_names(graph)));
  std::ranges::sort(needed);
  return dependencies.ordered(needed);
}

}  // namespace graven::importer
