#pragma once

#include "graph/operator.h"
#include "schema/activation.h"

// What the traits of several operators share.
namespace graven::opr {

// The multiply-adds if each element of `results` takes one filter, which is all but the leading axes of `w`.
inline double each_times_filter(const TensorDesc& results, const TensorDesc& w, int64_t leading_axes = 1) {
  const int64_t filter = element_count(Shape(w.shape.begin() + leading_axes, w.shape.end()));
  return static_cast<double>(results.count()) * static_cast<double>(filter);
}

inline bool is_rectifier(const schema::Activation& activation) {
  return activation.kind() == schema::ActivationKind::Relu ||
         (activation.kind() == schema::ActivationKind::Clip && activation.alpha() == 0);
}

// For dims that are two lists, each with an entry per axis.
inline Dims permuted_pair(const Dims& dims, const Axes& order) {
  Axes both = order;
  for (int64_t axis : order) both.push_back(std::ssize(order) + axis);
  return permuted(dims, both);
}

}  // namespace graven::opr
