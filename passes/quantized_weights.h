#pragma once

#include <optional>

#include "graph/graph.h"
#include "runtime/evaluate.h"

namespace graven::passes {

// The inputs of a quantised convolution or MatMul that follow x.
struct IntegerWeights {
  Tensor values, scales, bias;
};

// The integers behind a float weight that is computed from dequantised constants, however passes have moved
// and scaled it since. Empty unless it is int8 times one scale per channel, and its sums fit in 32 bits.
// `bias` has one entry per channel, and is rounded to the steps of the sum; if those are too coarse for it,
// the result is empty too.
std::optional<IntegerWeights> integer_weights(runtime::Evaluator& evaluator, Var weight, size_t channel_axis,
                                              const std::vector<double>& bias, float x_scale);

}  // namespace graven::passes
