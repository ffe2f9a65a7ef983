#pragma once

#include "graph/graph.h"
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

using StateOperators = TypeList<State, Update>;

Var state(Graph& graph, std::string name, Tensor initial);
Var update(Var state, Var value);

}  // namespace graven::opr
