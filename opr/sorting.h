#pragma once

#include "graph/graph.h"
#include "schema/tensor.h"

namespace graven::opr {

// The int64 indices of a matrix's rows in lexicographic order, then for each whether its row differs from the
// one before. Of equal rows the earlier comes first. NaN is larger than any number, and equals itself.
struct SortRows {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "SortRows";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& /*param*/, const Operands& in) {
    require(in[0].rank() == 2, "it takes a matrix, not {}", in[0]);
    return {{DType::Int64, {in[0].shape[0]}}, {DType::Bool, {in[0].shape[0]}}};
  }
  static bool only_selects(const Param& /*param*/) { return true; }
};

using SortingOperators = TypeList<SortRows>;

}  // namespace graven::opr
