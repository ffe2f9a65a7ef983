#pragma once

#include "graph/graph.h"
#include "schema/grouped_matmul.h"
#include "schema/tensor.h"

// Operators on matrices, other than MatMul.
namespace graven::opr {

// Of the square matrices in the last two axes.
struct Determinant {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Determinant";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, w, groups): (M, K), (G, K, N) and integers (M, S). Gives (M, S, N): each row of x times each
// matrix that it selects, as in a mixture of experts. A group outside 0 to G - 1 fails the run.
struct GroupedMatMul {
  using Param = schema::GroupedMatMulParam;
  static constexpr std::string_view name = "GroupedMatMul";
  static constexpr InputCounts input_counts{3};
  static constexpr Traits traits{.precision = PrecisionTrait::Gemm};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
};

using LinearAlgebraOperators = TypeList<Determinant, GroupedMatMul>;

}  // namespace graven::opr
