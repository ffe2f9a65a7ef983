#pragma once

#include "graph/graph.h"
#include "schema/reduce.h"

namespace graven::opr {

// Over no elements, each mode gives its identity: Max gives -inf or the lowest integer.
struct Reduce {
  using Param = schema::ReduceParam;
  static constexpr std::string_view name = "Reduce";
  static constexpr InputCounts input_counts{1};
  static constexpr Traits traits{.precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using ReduceOperators = TypeList<Reduce>;

// The axes may be negative and in any order.
Var reduce(schema::ReduceMode mode, Var x, Axes axes, bool keep_dims = false);

inline Var sum(Var x, Axes axes, bool keep_dims = false) {
  return reduce(schema::ReduceMode::Sum, x, std::move(axes), keep_dims);
}
inline Var mean(Var x, Axes axes, bool keep_dims = false) {
  return reduce(schema::ReduceMode::Mean, x, std::move(axes), keep_dims);
}

}  // namespace graven::opr
