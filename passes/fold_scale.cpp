#include "opr/elemwise.h"
#include "passes/formula.h"
#include "passes/linear_node.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

// Folds `linear <mode> term`, or `term <mode> linear` if `side` is 1.
Var fold_into(Rewriter& rewriter, const Node& node, ElemwiseMode mode, size_t side, Var term) {
  std::optional<LinearNode> linear = LinearNode::feeding(rewriter, node, side);
  if (!linear || !term.node->foldable || !linear->is_per_channel(term)) return {};
  if (mode == ElemwiseMode::Add || (mode == ElemwiseMode::Subtract && side == 0)) {
    linear->add_bias(mode == ElemwiseMode::Add ? term : -term);
    return linear->build(rewriter);
  }
  // Scaled float16 weights could overflow or vanish.
  if (linear->has_residual() || !linear->weight().node->foldable || term.dtype() == DType::Float16) return {};
  const bool divides = mode == ElemwiseMode::Divide && side == 0 &&
                       has_exact_reciprocal(scalar_of(term).value_or(0), term.dtype());
  if (mode != ElemwiseMode::Multiply && !divides) return {};
  linear->scale(mode == ElemwiseMode::Multiply ? term : 1.0 / term);
  return linear->build(rewriter);
}

}  // namespace

GraphPtr fold_scale(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    const auto* param = node.as<opr::Elemwise>();
    if (param == nullptr || inputs.size() != 2) return {};
    const Var folded = fold_into(rewriter, node, param->mode, 0, inputs[1]);
    return folded ? folded : fold_into(rewriter, node, param->mode, 1, inputs[0]);
  });
}

}  // namespace graven::passes
