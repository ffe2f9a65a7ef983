#pragma once

#include "graph/gradient.h"

namespace graven::opr {

// A table of its own, so that a program that only runs models does not carry the rules.
const GradientTable& builtin_gradients();

// The gradients of a loss of one element. One that the loss does not depend on is all zeros.
Vars grad(Var loss, const Vars& wrt, const GradientTable& table = builtin_gradients());

}  // namespace graven::opr
