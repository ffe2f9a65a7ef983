#pragma once

#include "opr/layout.h"
#include "passes/strided_view.h"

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

inline Var as_one_transpose(Var source, const StridedView::Permutation& permutation, const Dims& shape) {
  return merged_reshape(opr::transpose(merged_reshape(source, permutation.shape), permutation.order), shape);
}

// Two transposes with a reshape between them are often one, or none.
inline Var merge_across_reshape(Var x) {
  if (!x.node->is<opr::Transpose>()) return x;
  const Node& between = *x.node->inputs[0].node;
  if (!between.is<opr::Reshape>() || !between.inputs[0].node->is<opr::Transpose>()) return x;
  const StridedView view = StridedView::of_whole(x);
  const auto permutation = view.as_permutation();
  return permutation ? as_one_transpose(view.source(), *permutation, x.shape()) : x;
}

// The permutation that swaps the last two axes.
inline Axes matrix_transposition(size_t rank) {
  Axes axes = all_axes(rank);
  std::swap(axes.end()[-2], axes.end()[-1]);
  return axes;
}

}  // namespace graven::passes
