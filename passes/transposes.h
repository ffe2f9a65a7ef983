#pragma once

#include "opr/layout.h"

namespace graven::passes {

// Like opr::transpose, but merged with a Transpose that makes x, so that opposite ones cancel.
inline Var merged_transpose(Var x, const Axes& permutation) {
  const auto* inner = x.node->as<opr::Transpose>();
  if (inner == nullptr) return opr::transpose(x, permutation);
  return opr::transpose(x.node->inputs[0], permuted(inner->permutation, permutation));
}

inline Var merged_reshape(Var x, const Dims& shape) {
  return opr::reshape(x.node->is<opr::Reshape>() ? x.node->inputs[0] : x, shape);
}

// The permutation that swaps the last two axes.
inline Axes matrix_transposition(size_t rank) {
  Axes axes = all_axes(rank);
  std::swap(axes.end()[-2], axes.end()[-1]);
  return axes;
}

}  // namespace graven::passes
