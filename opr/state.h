#pragma once

#include "graph/graph.h"
#include "schema/state.h"
#include "schema/tensor.h"

// Tensors that last from run to run.
namespace graven::opr {

// The node holds the value that a new context starts from. It is never folded or packed.
struct State {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "State";
  static constexpr InputCounts input_counts{0};
  static constexpr Role role = Role::State;
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (value, state). The state takes the value once the run has succeeded, so the whole run reads the old
// one. It runs whether or not an output depends on it, and gives the value.
struct Update {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Update";
  static constexpr InputCounts input_counts{2};
  static constexpr Role role = Role::Update;
  static TensorTypes infer(const Param& param, const Operands& in);
};

// A state whose shape varies, and binds symbols as an input's does. Its dims are that shape, then the shape
// of the zeros that it starts from unless the node holds a value.
struct CarriedState {
  using Param = schema::CarriedStateParam;
  static constexpr std::string_view name = "CarriedState";
  static constexpr InputCounts input_counts{0};
  static constexpr Role role = Role::State;
  static TensorTypes infer(const Param& param, const Operands& in);
};

// An Update whose value may have other extents than the state had.
struct Carry {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Carry";
  static constexpr InputCounts input_counts{2};
  static constexpr Role role = Role::Update;
  static TensorTypes infer(const Param& param, const Operands& in);
};

// Joins (past, rows) along the axis. With (begins, ends), an int64 each per sample, the rows replace the past
// from `begin` on, and zeros follow from `end` on. Its dims are the length of the result and, optionally, a
// position that no `begin` is below. Samples lie along the first of the other axes. Along axis 0 of a state,
// it copies nothing but the rows.
struct CacheAppend {
  using Param = schema::AxisParam;
  static constexpr std::string_view name = "CacheAppend";
  static constexpr InputCounts input_counts{2, 4};
  static constexpr Traits traits{.precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool only_selects(const Param& /*param*/) { return true; }
};

using StateOperators = TypeList<State, Update, CarriedState, Carry, CacheAppend>;

Var state(Graph& graph, std::string name, Tensor initial);
Var update(Var state, Var value);

}  // namespace graven::opr
