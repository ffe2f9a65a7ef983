#include "opr/elemwise.h"
#include "opr/layout.h"
#include "passes/linear_node.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

Var fuse_addition(Rewriter& rewriter, const Node& node, size_t side, Var term, ConstantSizes& sizes) {
  std::optional<LinearNode> linear = LinearNode::feeding(rewriter, node, side);
  if (!linear) return {};
  // A term that is computed on each run would cost a node of its own to add to the bias.
  const bool is_bias = term.node->foldable && linear->is_per_channel(term) && linear->add_bias(term, sizes);
  return is_bias || linear->add_residual(term) ? linear->build(rewriter) : Var();
}

// An activation does not mind a reshape before it, whichever axes that regroups.
Var fuse_activation(Rewriter& rewriter, const Node& node, const schema::Activation& activation) {
  const Var input = node.inputs[0];
  std::optional<LinearNode> linear = LinearNode::feeding(rewriter, node, 0);
  if (!linear && input.node->is<opr::Reshape>() && rewriter.use_count(input) == 1)
    linear = LinearNode::feeding(rewriter, *input.node, 0);
  if (!linear) return {};
  linear->set_activation(activation);
  return opr::reshape(linear->build(rewriter), node.output().shape());
}

}  // namespace

GraphPtr fuse_epilogue(const Graph& graph) {
  ConstantSizes sizes;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    const auto* param = node.as<opr::Elemwise>();
    if (param == nullptr) return {};
    if (param->mode == ElemwiseMode::Add) {
      // The later operand first, which keeps the order of the two branches.
      const size_t later = inputs[1].id() > inputs[0].id() ? 1 : 0;
      const Var fused = fuse_addition(rewriter, node, later, inputs[1 - later], sizes);
      return fused ? fused : fuse_addition(rewriter, node, 1 - later, inputs[later], sizes);
    }
    const auto activation = as_activation(param->mode, inputs);
    return activation ? fuse_activation(rewriter, node, *activation) : Var();
  });
}

}  // namespace graven::passes
