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
  static TensorTypes infer(const Param& param, const Operands& in);
};

Var matmul(Var a, Var b, const MatMul::Param& param = {});

}  // namespace graven::opr
