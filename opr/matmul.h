#pragma once

#include "graph/graph.h"
#include "schema/matmul.h"

namespace graven::opr {

// activation(a @ b + bias + z) from (a, b, [bias, [z]]). The axes before the last two broadcast.
// bias broadcasts to the result, and z has its shape.
struct MatMul {
  using Param = schema::MatMulParam;
  static constexpr std::string_view name = "MatMul";
  static constexpr InputCounts input_counts{2, 3, 4};
  static constexpr Traits traits{.precision = PrecisionTrait::Gemm};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
  static bool rectifies(const Param& param);
};

using MatmulOperators = TypeList<MatMul>;

Var matmul(Var a, Var b, const MatMul::Param& param = {});

}  // namespace graven::opr
