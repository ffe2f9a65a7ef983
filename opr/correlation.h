#pragma once

#include "graph/graph.h"
#include "schema/correlation.h"

namespace graven::opr {

// From (a, b) in NCHW: for each displacement of b, a channel with the mean product, or the mean distance,
// over a window and all channels.
struct Correlation {
  using Param = schema::CorrelationParam;
  static constexpr std::string_view name = "Correlation";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The gradient of a, from (dy, a, b).
struct CorrelationBackwardData1 {
  using Param = schema::CorrelationParam;
  static constexpr std::string_view name = "CorrelationBackwardData1";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The gradient of b, from (dy, a, b).
struct CorrelationBackwardData2 : CorrelationBackwardData1 {
  static constexpr std::string_view name = "CorrelationBackwardData2";
};

using CorrelationOperators = TypeList<Correlation, CorrelationBackwardData1, CorrelationBackwardData2>;

}  // namespace graven::opr
