#pragma once

#include "opr/layout.h"

namespace graven::passes {

// Like opr::transpose, but merged with a Transpose that makes x, so that opposite ones cancel.
inline Var merged_transpose(Var x, const Axes& permutation) {
  const auto* inner = x.node->as<opr::Transpose>();
  if (inner == nullptr) return opr::transpose(x, permutation);
  return opr::transpose(x.node->inputs[0], permuted(inner->permutation, permutation));
}

}  // namespace graven::passes
