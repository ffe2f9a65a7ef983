#pragma once

#include "graph/graph.h"
#include "schema/tensor.h"

// Operators without inputs.
namespace graven::opr {

// Its dims are the shape, and its name is the one that callers bind.
struct Input {
  using Param = schema::TypedParam;
  static constexpr std::string_view name = "Input";
  static constexpr InputCounts input_counts{0};
  static constexpr Role role = Role::Input;
  static TensorTypes infer(const Param& param, const Operands& in);
};

struct Constant {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Constant";
  static constexpr InputCounts input_counts{0};
  static constexpr Role role = Role::Constant;
  static TensorTypes infer(const Param& param, const Operands& in);
};

// A tensor whose elements are the node's dims: how a symbolic extent becomes data.
struct DimValues {
  using Param = schema::DimValuesParam;
  static constexpr std::string_view name = "DimValues";
  static constexpr InputCounts input_counts{0};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using SourceOperators = TypeList<Input, Constant, DimValues>;

Var input(Graph& graph, std::string name, DType dtype, Dims shape);
Var constant(Graph& graph, Tensor value);
// A rank-0 constant of the dtype and in the graph of `like`.
Var scalar_like(Var like, double value);
// A Constant if no value is symbolic.
Var dim_values(Graph& graph, Dims values, Shape shape, DType dtype = DType::Int64);

}  // namespace graven::opr
