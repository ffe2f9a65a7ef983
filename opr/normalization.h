#pragma once

#include "graph/graph.h"
#include "schema/normalization.h"

namespace graven::opr {

// From (x, gamma, beta, [mean, variance]). All but x share one shape of x's rank, and statistics are taken
// over the axes where that shape is 1. Inference needs 5 inputs and gives y. Training gives y, then the new
// running mean and variance if it has 5 inputs, then the batch's mean and 1 / sqrt(variance + epsilon).
struct BatchNorm {
  using Param = schema::BatchNormParam;
  static constexpr std::string_view name = "BatchNorm";
  static constexpr InputCounts input_counts{3, 5};
  static constexpr Traits traits{.layout = LayoutTrait::Follows};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, [gamma, beta]), over the trailing axes, whose shape gamma and beta have. Gives y, then the mean
// and 1 / sqrt(variance + epsilon) with the leading shape, in float32 if x is float16.
struct LayerNorm {
  using Param = schema::LayerNormParam;
  static constexpr std::string_view name = "LayerNorm";
  static constexpr InputCounts input_counts{1, 3};
  static constexpr Traits traits{.precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
};

struct Softmax {
  using Param = schema::SoftmaxParam;
  static constexpr std::string_view name = "Softmax";
  static constexpr InputCounts input_counts{1};
  static constexpr Traits traits{.layout = LayoutTrait::Follows, .precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// Of Training: dgamma, dbeta and dx from (x, dy, mean, 1 / deviation, gamma, reserve). reserve is not read.
struct BatchNormBackward {
  using Param = schema::BatchNormParam;
  static constexpr std::string_view name = "BatchNormBackward";
  static constexpr InputCounts input_counts{6};
  static constexpr Traits traits{.layout = LayoutTrait::Follows, .images = 5};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (dy, x, [gamma], mean, 1 / deviation): dx and, with gamma, dgamma and dbeta.
struct LayerNormBackward {
  using Param = schema::LayerNormParam;
  static constexpr std::string_view name = "LayerNormBackward";
  static constexpr InputCounts input_counts{4, 5};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx from (y, dy).
struct SoftmaxBackward {
  using Param = schema::SoftmaxParam;
  static constexpr std::string_view name = "SoftmaxBackward";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using NormalizationOperators =
    TypeList<BatchNorm, LayerNorm, Softmax, BatchNormBackward, LayerNormBackward, SoftmaxBackward>;

// Inputs of rank 1 are taken as per channel, along axis 1.
Vars batch_norm(Vars inputs, const BatchNorm::Param& param = {});

Vars layer_norm(const Vars& inputs, const LayerNorm::Param& param = {});

Var softmax(Var x, int64_t axis = -1);
Var log_softmax(Var x, int64_t axis = -1);

// A vector shaped to broadcast along axis 1 of a tensor of the given rank.
Var per_channel(Var vector, size_t rank);

}  // namespace graven::opr
