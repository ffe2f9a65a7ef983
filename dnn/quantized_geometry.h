#pragma once

#include "base/quantization.h"
#include "dnn/algorithm.h"
#include "dnn/math/linear_geometry.h"
#include "dnn/math/requantization.h"

// Quantised problems restated as the plain structs that kernels of every back end take.
namespace graven::dnn {

// The inputs of QuantizedConvBias, QuantizedBatchConvBias and QuantizedMatMul that follow x.
inline constexpr int kWeightInput = 1, kWeightScaleInput = 2, kBiasInput = 3;

bool is_quantized_linear(const Problem& problem);
LinearGeometry linear_geometry(const Problem& problem);
WindowGeometry quantized_pooling_geometry(const Problem& problem);
math::Requantization requantization_of(const Problem& problem);

}  // namespace graven::dnn
