#include <algorithm>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

// Nodes in their order. Only the last is read from outside.
using Group = std::vector<const Node*>;

// The float type that the node works in, or Bool if it sees no other. Fast kernels take no integers.
std::optional<DType> working_dtype(const Node& node) {
  if (!node.is<opr::Elemwise>()) return std::nullopt;
  const DType dtype = node.inputs.back().dtype();
  return is_integer(dtype) ? std::nullopt : std::optional(dtype);
}

class Grouping {
 public:
  explicit Grouping(const Graph& graph) : reader_(graph.var_count()) {
    for (const Output& output : graph.outputs()) reader_[output.var.id()] = kOutside;
    const std::vector<const Node*> nodes = graph.live_nodes();
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      const size_t group = place(**node);
      for (Var input : (*node)->inputs) {
        std::optional<size_t>& reader = reader_[input.id()];
        reader = reader.value_or(group) == group ? group : kOutside;
      }
    }
  }

  // Empty unless the node is the last of a group.
  Group ending_in(const Node& node) const {
    const auto found = groups_.find(node.id);
    return found == groups_.end() ? Group() : Group(found->second.nodes.rbegin(), found->second.nodes.rend());
  }

 private:
  static constexpr size_t kOutside = SIZE_MAX;

  struct Growing {
    Group nodes;
    DType dtype = DType::Bool;
    size_t values = 0;  // At most; shared operands count twice.
  };

  // A node that is smaller than the result stays apart, or it would be computed many times over.
  bool can_join(const Node& node, DType dtype, size_t id) const {
    if (id == kOutside) return false;
    const Growing& group = groups_.at(id);
    return node.output().shape() == group.nodes.front()->output().shape() &&
           (dtype == group.dtype || dtype == DType::Bool || group.dtype == DType::Bool) &&
           group.values + node.inputs.size() <= kMaxProgramValues;
  }

  size_t place(const Node& node) {
    const std::optional<DType> dtype = working_dtype(node);
    if (!dtype) return kOutside;
    const size_t reader = reader_[node.output().id()].value_or(kOutside);
    const size_t id = can_join(node, *dtype, reader) ? reader : node.id;
    Growing& group = groups_[id];
    group.values += node.inputs.size() + (group.nodes.empty() ? 1 : 0);
    group.nodes.push_back(&node);
    if (*dtype != DType::Bool) group.dtype = *dtype;
    return id;
  }

  std::vector<std::optional<size_t>> reader_;   // Per variable: the one group that reads it.
  std::unordered_map<size_t, Growing> groups_;  // By the id of their last node.
};

Var fuse(Rewriter& rewriter, const Group& group) {
  Vars values;
  for (const Node* node : group) {
    for (Var input : node->inputs) {
      if (std::ranges::count(group, input.node) + std::ranges::count(values, input) == 0)
        values.push_back(input);
    }
  }
  Vars inputs;
  for (Var value : values) inputs.push_back(rewriter[value]);

  opr::FusedElemwise::Param param;
  for (const Node* node : group) {
    std::array<uint16_t, 3> operands{};
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      operands[i] = std::ranges::find(values, node->inputs[i]) - values.begin();
    }
    param.program.emplace_back(node->as<opr::Elemwise>()->mode, operands[0], operands[1], operands[2]);
    values.push_back(node->output());
  }
  const Graph::Scope scope(rewriter.graph(), rewriter.origin_with(group));
  return apply<opr::FusedElemwise>(std::move(param), std::move(inputs));
}

}  // namespace

GraphPtr fuse_elemwise(const Graph& graph) {
  const Grouping grouping(graph);
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars&) -> Replacement {
    const Group group = grouping.ending_in(node);
    return group.size() > 1 ? fuse(rewriter, group) : Var();
  });
}

}  // namespace graven::passes
