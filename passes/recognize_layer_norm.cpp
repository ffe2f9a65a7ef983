#include <algorithm>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "passes/constant_sizes.h"
#include "passes/formula.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

using enum ElemwiseMode;

Var operand(Var var, size_t index = 0) {
  return var.node->inputs[index];
}

// How many trailing axes `var` is the mean over, with their dims kept; else 0.
int64_t averaged_axes(Var var) {
  const auto* param = var.node->as<opr::Reduce>();
  if (param == nullptr || param->mode != schema::ReduceMode::Mean || !param->keep_dims) return 0;
  return !param->axes.empty() && param->axes[0] + param->axes.size() == var.rank() ? std::ssize(param->axes)
                                                                                   : 0;
}

// From v ** exponent, where the exponent is 0.5 or -0.5, to v.
Var under_root(Var var, double exponent) {
  if (is_elemwise(var, Power) && scalar_of(operand(var, 1)) == exponent) return operand(var);
  if (exponent > 0) return is_elemwise(var, Sqrt) ? operand(var) : Var();
  if (is_elemwise(var, Reciprocal)) return under_root(operand(var), -exponent);
  if (is_elemwise(var, Divide) && scalar_of(operand(var)) == 1) return under_root(operand(var, 1), -exponent);
  return {};
}

// x / sqrt(radicand), if that is mean(x * x) + epsilon.
Var normalized(Var x, Var radicand) {
  if (!radicand || !is_elemwise(radicand, Add)) return {};
  const size_t side = scalar_of(operand(radicand)) ? 1 : 0;
  const Var variance = operand(radicand, side);
  const std::optional<double> epsilon = scalar_of(operand(radicand, 1 - side));
  const int64_t axes = averaged_axes(variance);
  if (!epsilon || axes == 0 || operand(variance).type() != x.type()) return {};
  if (!computes(operand(variance), Formula::x() * Formula::x(), x)) return {};

  const bool is_centered = is_elemwise(x, Subtract) && averaged_axes(operand(x, 1)) == axes &&
                           operand(operand(x, 1)) == operand(x);
  return opr::layer_norm({is_centered ? operand(x) : x},
                         {.normalized_axes = axes, .epsilon = *epsilon, .rms = !is_centered})[0];
}

// norm * term or norm + term, if the term is a constant over the normalized axes.
Var with_affine(Rewriter& rewriter, ElemwiseMode mode, Var norm, Var term, ConstantSizes& sizes) {
  const auto* param = norm.node->as<opr::LayerNorm>();
  if (param == nullptr || norm.index != 0 || !term.node->foldable) return {};
  const auto shape = to_shape(std::span(norm.shape()).last(param->normalized_axes));
  if (!shape || term.rank() > norm.rank() || term.rank() < shape->size()) return {};
  if (to_shape(std::span(term.shape()).last(shape->size())) != shape) return {};
  if (product(term.shape()) != element_count(*shape)) return {};
  term = opr::reshape(term, to_dims(*shape));

  NodeSpec spec = *norm.node;
  if (spec.inputs.size() == 1) {
    const auto filled = [&](double value) {
      return opr::filled(rewriter.graph(), norm.dtype(), value, term.shape());
    };
    spec.inputs = {spec.inputs[0], mode == Multiply ? term : filled(1), mode == Add ? term : filled(0)};
  } else if (mode == Add && is_small_offset(sizes.of(spec.inputs[2])) && is_small_offset(sizes.of(term))) {
    spec.inputs[2] = spec.inputs[2] + term;
  } else {
    return {};
  }
  return rewriter.fuse(std::move(spec));
}

Var recognize(Rewriter& rewriter, const Node& node, ElemwiseMode mode, const Vars& inputs,
              ConstantSizes& sizes) {
  if (mode == Divide) return normalized(inputs[0], under_root(inputs[1], 0.5));
  if (mode != Multiply && mode != Add) return {};
  for (size_t side : {0, 1}) {
    const Var other = inputs[1 - side];
    Var found = mode == Multiply ? normalized(inputs[side], under_root(other, -0.5)) : Var();
    if (!found && rewriter.use_count(node.inputs[side]) == 1)
      found = with_affine(rewriter, mode, inputs[side], other, sizes);
    if (found) return found;
  }
  return {};
}

}  // namespace

GraphPtr recognize_layer_norm(const Graph& graph) {
  ConstantSizes sizes;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    const auto* param = node.as<opr::Elemwise>();
    if (param == nullptr || !is_float(node.output().dtype())) return {};
    const Var found = recognize(rewriter, node, param->mode, inputs, sizes);
    return found && found.type() == node.output().type() ? found : Var();
  });
}

}  // namespace graven::passes
