#include "opr/elemwise.h"
#include "passes/formula.h"
#include "passes/linear_node.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

// Takes in `linear <mode> term`, or `term <mode> linear` if `side` is 1.
bool absorb(LinearNode& linear, ElemwiseMode mode, size_t side, Var term, ConstantSizes& sizes) {
  switch (mode) {
    case ElemwiseMode::Add: return linear.add_bias(term, sizes);
    case ElemwiseMode::Subtract: return side == 0 && linear.add_bias(-term, sizes);
    case ElemwiseMode::Multiply: return linear.scale(term, sizes);
    case ElemwiseMode::Divide:
      return side == 0 && has_exact_reciprocal(scalar_of(term).value_or(0), term.dtype()) &&
             linear.scale(1.0 / term, sizes);
    default: return false;
  }
}

}  // namespace

GraphPtr fold_scale(const Graph& graph) {
  ConstantSizes sizes;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    const auto* param = node.as<opr::Elemwise>();
    if (param == nullptr || inputs.size() != 2) return {};
    for (const size_t side : {0, 1}) {
      const Var term = inputs[1 - side];
      std::optional<LinearNode> linear = LinearNode::feeding(rewriter, node, side);
      if (!linear || !term.node->foldable || !linear->is_per_channel(term)) continue;
      if (absorb(*linear, param->mode, side, term, sizes)) return linear->build(rewriter);
    }
    return {};
  });
}

}  // namespace graven::passes
