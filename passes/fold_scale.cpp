#include "opr/elemwise.h"
#include "passes/formula.h"
#include "passes/linear_node.h"
#include "passes/narrow_floats.h"
#include "passes/passes.h"
#include "passes/readers.h"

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

// Whether scaling it gives a constant that replaces it, unlike a shared or a dequantised one.
bool is_own_weight(const Rewriter& rewriter, Var weight) {
  while (rewriter.use_count(weight) == 1 && weight.node->foldable && weight.node->is<opr::Elemwise>())
    weight = weight.node->inputs[0];
  return rewriter.use_count(weight) == 1 && weight.constant() && !is_narrow_float(weight.dtype());
}

// Moves a gain, as after an activation, into the weights of all that read it. A small factor stays, since
// it may be what brings the values into the range of float16.
Var take_gain(const Rewriter& rewriter, const Node& node, Vars inputs, ConstantSizes& sizes) {
  constexpr double kLeastGain = 0.5, kLargestGain = 16;
  const std::optional<Scaled> scaled = as_scaled(inputs[0]);
  if (!scaled || scaled->factor < kLeastGain || scaled->factor > kLargestGain) return {};
  const auto can_take = [&](const Node* reader) {
    return channel_axes(*reader) && reader->inputs[0] == node.inputs[0] &&
           is_own_weight(rewriter, reader->inputs[1]);
  };
  if (!is_read_only_by(rewriter, node.inputs[0], can_take)) return {};
  if (!(scaled->factor * sizes.of(inputs[1]) <= largest_of(DType::Float16))) return {};
  inputs[0] = scaled->var;
  inputs[1] = inputs[1] * scaled->factor;
  return inputs[0].graph().shallow_copy(node, inputs).output();
}

}  // namespace

GraphPtr fold_scale(const Graph& graph) {
  ConstantSizes sizes;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (channel_axes(node)) return take_gain(rewriter, node, inputs, sizes);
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
