#pragma once

#include "graph/graph.h"
#include "schema/indexing.h"
#include "schema/tensor.h"

// Operators that cut, repeat or extend a tensor by amounts that are known from shapes alone.
namespace graven::opr {

// Its dims are the first element along each axis, then the shape of the result.
struct Slice {
  using Param = schema::SliceParam;
  static constexpr std::string_view name = "Slice";
  static constexpr InputCounts input_counts{1};
  static constexpr Traits traits{
      .layout = LayoutTrait::Follows, .precision = PrecisionTrait::OfInputs, .only_moves = true};
  static TensorTypes infer(const Param& param, const Operands& in);
  static void permute_axes(Param& param, Dims& dims, const Axes& order);
};

// Its dims are the shape of the result.
struct Broadcast {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Broadcast";
  static constexpr InputCounts input_counts{1};
  static constexpr Traits traits{.precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, value), a scalar that only the Constant mode uses. Its dims are the elements to add before each
// axis, then those to add after each; none is negative.
struct Pad {
  using Param = schema::PadParam;
  static constexpr std::string_view name = "Pad";
  static constexpr InputCounts input_counts{2};
  static constexpr Traits traits{.layout = LayoutTrait::Follows, .precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
  static void permute_axes(Param& param, Dims& dims, const Axes& order);
  static bool only_selects(const Param& /*param*/) { return true; }
};

// 0, 1, 2, ... Its one dim is the length.
struct Iota {
  using Param = schema::TypedParam;
  static constexpr std::string_view name = "Iota";
  static constexpr InputCounts input_counts{0};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using MovementOperators = TypeList<Slice, Broadcast, Pad, Iota>;

// These return x itself when there is nothing to do.
Var slice(Var x, Dims starts, const Dims& sizes, Shape steps);
Var slice_axis(Var x, int64_t axis, Dim start, Dim size, int64_t step = 1);
Var broadcast_to(Var x, Dims shape);
// A Constant up to this many elements, and a Broadcast beyond, since declaring a huge shape costs a file
// nothing.
inline constexpr int64_t kMostFilled = 1 << 14;
Var filled(Graph& graph, DType dtype, double value, const Dims& shape = {});
// Without a value, the constant is 0.
Var pad(Var x, Dims before, const Dims& after, schema::BorderMode mode = schema::BorderMode::Constant,
        Var value = {});

Var iota(Graph& graph, Dim length, DType dtype = DType::Int64);

}  // namespace graven::opr
