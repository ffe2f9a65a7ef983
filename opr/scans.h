#pragma once

#include "graph/graph.h"
#include "schema/linear_attention.h"
#include "schema/tensor.h"

// Operators that carry a value along an axis.
namespace graven::opr {

// The logarithm of the running sum of exponentials, which neither overflows nor vanishes.
struct LogCumSumExp {
  using Param = schema::AxisParam;
  static constexpr std::string_view name = "LogCumSumExp";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (q, k, v, state, decay, [beta]), in float32 or float64. q, k and v are (batch, tokens, heads, size),
// and the state S is (batch, heads of v, size of k, size of v). decay is (batch, tokens, heads of v, 1 or
// size of k), and beta lacks its last axis. Neighbouring heads share one of a tensor that has fewer. For each
// token:
//  S = decay * S; u = v, or beta * (v - k S); S += outer(k, u); y = q S
// Gives y, the last state, and the states after each token.
struct LinearAttention {
  using Param = schema::LinearAttentionParam;
  static constexpr std::string_view name = "LinearAttention";
  static constexpr InputCounts input_counts{5, 6};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using ScanOperators = TypeList<LogCumSumExp, LinearAttention>;

}  // namespace graven::opr
