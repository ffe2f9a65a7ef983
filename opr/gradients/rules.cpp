#include "opr/gradients/rules.h"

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

Vars through(Var spelled_out, const Node& node, const Vars& dy) {
  return backpropagate(builtin_gradients(), {spelled_out}, {dy[0]}, node.inputs, Derivative::Partial);
}

}  // namespace graven::opr
