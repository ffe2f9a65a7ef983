#pragma once

#include "graph/graph.h"
#include "schema/control.h"
#include "schema/tensor.h"

// Operators that let data decide what runs next, and how large it is.
//
// A body is a graph of its own. Whatever it reads from outside is one of its inputs. The dims of an If or a
// While are the new symbols that it binds, then the extents of all its results, then the symbols that its
// bodies share with the graph around them. A body may have more outputs than are used, for an observer to
// see.
namespace graven::opr {

// Runs its first body if input 0, a bool scalar, is true, and otherwise its second. The other inputs are
// those of the first body, then those of the second.
struct If {
  using Param = schema::IfParam;
  static constexpr std::string_view name = "If";
  static constexpr InputCounts input_counts = InputCounts::at_least(1);
  static constexpr Role role = Role::Control;
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (limit, condition, carried values..., captured values...), an int64 and a bool scalar first. While the
// condition holds, and at most `limit` times, it runs its body
//
//     (iteration, carried values..., captured values...) -> (condition, carried values..., rows...)
//
// It gives the last carried values, then for each further output the rows of all iterations, joined along
// axis 0.
struct While {
  using Param = schema::WhileParam;
  static constexpr std::string_view name = "While";
  static constexpr InputCounts input_counts = InputCounts::at_least(2);
  static constexpr Role role = Role::Control;
  static TensorTypes infer(const Param& param, const Operands& in);
};

// Its dims are new symbols, which take the values of its input, an int64 vector. It gives that vector.
struct BindDims {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "BindDims";
  static constexpr InputCounts input_counts{1};
  static constexpr Role role = Role::BindsSymbol;
  static TensorTypes infer(const Param& param, const Operands& in);
};

using ControlOperators = TypeList<If, While, BindDims>;

// A new symbol for each element of an int64 vector of fixed length. A run refuses a negative one.
Dims bind_dims(Var values, std::string_view stem = "size");

}  // namespace graven::opr
