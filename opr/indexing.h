#pragma once

#include "graph/graph.h"
#include "schema/indexing.h"
#include "schema/tensor.h"

// Operators from (x, indices) or (x, indices, updates). Indices are int32 or int64 and may count from the
// end; one that is out of range fails the run. Updates to one element apply in row-major order.
namespace graven::opr {

// The axes of the indices take the place of one axis of x.
struct Gather {
  using Param = schema::AxisParam;
  static constexpr std::string_view name = "Gather";
  static constexpr InputCounts input_counts{2};
  static constexpr Traits traits{.precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool only_selects(const Param& /*param*/) { return true; }
};

// The last axis of the indices holds tuples, which index the axes of x that follow the shared batch axes.
struct GatherND {
  using Param = schema::GatherNDParam;
  static constexpr std::string_view name = "GatherND";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool only_selects(const Param& /*param*/) { return true; }
};

// Each index stands for the element of x at its own position, but for the axis.
struct GatherElements {
  using Param = schema::AxisParam;
  static constexpr std::string_view name = "GatherElements";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool only_selects(const Param& /*param*/) { return true; }
};

// x, updated where GatherND would read.
struct ScatterND {
  using Param = schema::ScatterParam;
  static constexpr std::string_view name = "ScatterND";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool only_selects(const Param& param) { return param.mode == schema::ScatterMode::Replace; }
};

// x, updated where GatherElements would read.
struct ScatterElements {
  using Param = schema::ScatterParam;
  static constexpr std::string_view name = "ScatterElements";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool only_selects(const Param& param) { return param.mode == schema::ScatterMode::Replace; }
};

using IndexingOperators = TypeList<Gather, GatherND, GatherElements, ScatterND, ScatterElements>;

Var gather(Var x, Var indices, int64_t axis = 0);
Var gather_elements(Var x, Var indices, int64_t axis = 0);

}  // namespace graven::opr
