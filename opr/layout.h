#pragma once

#include "graph/graph.h"
#include "schema/tensor.h"

// Operators that rearrange or convert elements.
namespace graven::opr {

// Its dims are the new shape.
struct Reshape {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Reshape";
  static constexpr InputCounts input_counts{1};
  static constexpr Role role = Role::View;
  static constexpr Traits traits{.precision = PrecisionTrait::OfInputs, .only_moves = true};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The first `count` rows of x, from (x, count). Its one dim is a new symbol that takes the count's value.
// An operator whose result size depends on data fills a buffer of the largest size and is followed by this.
struct Truncate {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Truncate";
  static constexpr InputCounts input_counts{2};
  static constexpr Role role = Role::BindsSymbol;
  static TensorTypes infer(const Param& param, const Operands& in);
};

struct Transpose {
  using Param = schema::TransposeParam;
  static constexpr std::string_view name = "Transpose";
  static constexpr InputCounts input_counts{1};
  static constexpr Traits traits{.precision = PrecisionTrait::OfInputs, .only_moves = true};
  static TensorTypes infer(const Param& param, const Operands& in);
};

struct Concat {
  using Param = schema::AxisParam;
  static constexpr std::string_view name = "Concat";
  static constexpr InputCounts input_counts = InputCounts::at_least(1);
  static constexpr Traits traits{
      .layout = LayoutTrait::Follows, .precision = PrecisionTrait::OfInputs, .only_moves = true};
  static TensorTypes infer(const Param& param, const Operands& in);
};

struct Cast {
  using Param = schema::TypedParam;
  static constexpr std::string_view name = "Cast";
  static constexpr InputCounts input_counts{1};
  static constexpr Traits traits{.layout = LayoutTrait::Follows};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The same bits as another dtype of the same size. Neither is bool.
struct BitCast {
  using Param = schema::TypedParam;
  static constexpr std::string_view name = "BitCast";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// Its input, as a constant to differentiation.
struct StopGradient {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "StopGradient";
  static constexpr InputCounts input_counts{1};
  static constexpr Role role = Role::View;
  static TensorTypes infer(const Param& param, const Operands& in);
};

using LayoutOperators = TypeList<Reshape, Truncate, Transpose, Concat, Cast, BitCast, StopGradient>;

// These return x itself when there is nothing to do. One extent of a reshape may be -1, for "the rest".
Var reshape(Var x, Dims shape);
Var transpose(Var x, Axes permutation);
Var cast(Var x, DType dtype);

Var stop_gradient(Var x);
Var truncate(Var x, Var count, Dim symbol);
Var concat(const Vars& parts, int64_t axis);
// Inserts axes of extent 1 at these positions of the result.
Var unsqueeze(Var x, const Axes& axes);
Var squeeze(Var x, const Axes& axes);
// Puts axes of extent 1 in front, as broadcasting would.
Var with_rank(Var x, size_t rank);

}  // namespace graven::opr
