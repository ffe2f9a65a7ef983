#pragma once

#include "opr/elemwise.h"
#include "opr/gradient.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/reduce.h"
#include "opr/spelled_out.h"

// What the gradient rules share.
namespace graven::opr {

// The families, a file each.
GradientRules elemwise_gradients();
GradientRules linear_gradients();
GradientRules movement_gradients();
GradientRules network_gradients();
GradientRules recurrence_gradients();
GradientRules reduce_gradients();

Var filled_like(Var x, double value);
// Undoes broadcasting.
Var sum_to(Var gradient, const Dims& shape);
// For a node whose result `spelled_out` computes from the same inputs with simpler operators.
Vars through(Var spelled_out, const Node& node, const Vars& dy);

// The outputs of an operator that takes the param of `forward`.
template <class Op>
Vars with_param_of(const Node& forward, Vars inputs) {
  return apply<Op>(forward.param.as<typename Op::Param>(), std::move(inputs)).node->outputs();
}

}  // namespace graven::opr
