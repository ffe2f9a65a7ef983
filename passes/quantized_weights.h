#pragma once

#include <optional>

#include "dnn/math/indexer.h"
#include "graph/graph.h"
#include "runtime/evaluate.h"

namespace graven::passes {

// A weight as int8 times one scale per channel.
struct QuantizedWeights {
  Shape shape;
  dnn::AxisSplit channels;
  std::vector<int8_t> integers;
  std::vector<float> scales;
  std::vector<double> largest_sums;  // Of each channel's integers.
};

// For a float weight that is computed from dequantised constants, however passes have moved and scaled it
// since. Empty for any other.
std::optional<QuantizedWeights> quantized_weights(runtime::Evaluator& evaluator, Var weight,
                                                  size_t channel_axis);

// The inputs of a quantised convolution or MatMul that follow x.
struct IntegerWeights {
  Tensor values, scales, bias;
};

// `bias` has one entry per channel, and is rounded to the steps of the sum. Empty if that could move a
// result by more than `allowed_error` and the rounding of a float, or the sums do not fit in 32 bits.
std::optional<IntegerWeights> with_bias(QuantizedWeights w, const std::vector<double>& bias, float x_scale,
                                        double allowed_error);

}  // namespace graven::passes
