#include "opr/gradients/rules.h"

#include <algorithm>

namespace graven::opr {

Var filled_like(Var x, double value) {
  return broadcast_to(scalar_like(x, value), x.shape());
}

// A symbolic extent counts as not broadcast. If a run broadcasts it after all, the reshape refuses that run.
Var sum_to(Var gradient, const Dims& shape) {
  const int64_t added = std::ssize(gradient.shape()) - std::ssize(shape);
  Axes axes;
  for (int64_t axis : all_axes(gradient.rank())) {
    if (gradient.shape()[axis] != 1 && (axis < added || shape[axis - added] == 1)) axes.push_back(axis);
  }
  return reshape(axes.empty() ? gradient : sum(gradient, axes, true), shape);
}

Var activate(const schema::Activation& activation, Var x) {
  if (activation.kind() == schema::ActivationKind::Identity) return x;
  // Each kind is the mode of the same name.
  const std::string_view name = EnumNameActivationKind(activation.kind());
  const ElemwiseMode mode =
      *std::ranges::find(schema::EnumValuesElemwiseMode(), name, schema::EnumNameElemwiseMode);
  std::vector<Term> terms{x, activation.alpha(), activation.beta()};
  terms.erase(terms.begin() + signature(mode).arity, terms.end());
  return elemwise(mode, terms);
}

Vars through(Var spelled_out, const Node& node, const Vars& dy) {
  return backpropagate(builtin_gradients(), {spelled_out}, {dy[0]}, node.inputs, Derivative::Partial);
}

}  // namespace graven::opr
