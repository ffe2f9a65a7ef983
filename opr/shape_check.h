#pragma once

#include "graph/graph.h"
#include "schema/shape_check.h"
#include "schema/tensor.h"

// Nodes that compute nothing, and refuse extents when a plan is made. Their result is empty.
namespace graven::opr {

// Applies the shape rule of a node whose values nothing reads. Its dims are the extents of that node's
// inputs, and then that node's dims.
struct CheckShapes {
  using Param = schema::CheckShapesParam;
  static constexpr std::string_view name = "CheckShapes";
  static constexpr InputCounts input_counts = InputCounts::at_least(0);
  static constexpr Role role = Role::Check;
  static TensorTypes infer(const Param& param, const Operands& in);
};

// Requires its two dims to be equal: an extent as float arithmetic gives it, and the exact one that stands
// for it.
struct CheckExact {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "CheckExact";
  static constexpr InputCounts input_counts{0};
  static constexpr Role role = Role::Check;
  static TensorTypes infer(const Param& param, const Operands& in);
};

// Refuses a run, with the param's message, if its one dim is 0. An input only counts as read, so that its
// extents are checked on every run.
struct Require {
  using Param = schema::RequireParam;
  static constexpr std::string_view name = "Require";
  static constexpr InputCounts input_counts = InputCounts::at_least(0);
  static constexpr Role role = Role::Check;
  static TensorTypes infer(const Param& param, const Operands& in);
};

using ShapeCheckOperators = TypeList<CheckShapes, CheckExact, Require>;

// Adds the check that stands for `node` to its graph.
Var check_shapes(const Node& node);

// Makes each run fail with this message unless the two extents are equal in it.
void require_equal(Graph& graph, Dim a, Dim b, std::string message);

}  // namespace graven::opr
