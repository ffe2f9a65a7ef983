#include <algorithm>

#include "graph/rewriter.h"
#include "passes/passes.h"
#include "passes/transposes.h"

namespace graven::passes {
namespace {

// Only axes of extent 1 change places.
bool moves_nothing(const Node& transpose) {
  Axes order = transpose.as<opr::Transpose>()->permutation;
  std::erase_if(order, [&](int64_t axis) { return transpose.inputs[0].shape()[axis] == 1; });
  return std::ranges::is_sorted(order);
}

}  // namespace

GraphPtr simplify_layout(const Graph& graph) {
  return rewrite(graph, [](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    if (node.is<opr::Reshape>()) return merged_reshape(inputs[0], node.dims);
    const auto* param = node.as<opr::Transpose>();
    if (param == nullptr) return {};
    const Var merged = merged_transpose(inputs[0], param->permutation);
    if (!merged.node->is<opr::Transpose>() || !moves_nothing(*merged.node))
      return merge_across_reshape(merged);
    return merged_reshape(merged.node->inputs[0], merged.shape());
  });
}

}  // namespace graven::passes
