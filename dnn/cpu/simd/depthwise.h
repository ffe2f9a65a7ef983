#pragma once

#include <cstdint>

#include "dnn/cpu/simd/activation.h"

namespace graven::dnn::cpu::simd {

// Neighbouring output cells computed at once. With the 7 weights of the widest filter row, 16 registers hold
// them.
inline constexpr int kDepthwiseCells = 7;

// Up to kDepthwiseCells neighbouring output cells of a depthwise convolution, over all channels.
struct DepthwiseGroup {
  // For each filter row, the addresses of the (kDepthwiseCells - 1) * stride + width input cells that it
  // reads.
  const float* const* inputs;
  int64_t shift = 0;  // Added to each of them.
  int64_t filter_rows;
  // For each vector of channels, a vector per filter row, input channel of a group and tap of the row.
  const float* weights;
  int64_t weight_stride;
  int64_t channels, cells;
  int64_t group_channels;  // Inputs and outputs alike. A power of two.
  const float* bias;
  const float* addend;
  float* out;
  float low, high;
};

using DepthwiseFunction = void (*)(const DepthwiseGroup& group);

// Null if filter rows of this width and stride have no kernel. Width 1 at stride 1 has one, and any filter
// can be taken as rows of one tap.
DepthwiseFunction depthwise_function(int64_t width, int64_t stride, int64_t group_channels);

}  // namespace graven::dnn::cpu::simd
