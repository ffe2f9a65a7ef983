#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// Neighbouring output pixels computed at once. A line is read and written up to a multiple of this.
inline constexpr int kBytePixels = 7;
// The sums are taken in float32, which holds this many products of bytes exactly.
inline constexpr int64_t kMostExactTaps = 512;

// A few channels of a few lines of a depthwise convolution, from unsigned bytes that include their padding.
struct DepthwiseLines {
  const uint8_t* x;
  const int64_t* runs;  // For each run of taps along the width, where it starts in x.
  int64_t run_count;
  int64_t input_step;  // Between the inputs of one run.
  int64_t line_step;   // Between the inputs of two output lines.
  int64_t lines, width, channels;
  const float* weights;  // For each tap, a row like those of `sums`.
  int32_t* sums;         // For each pixel, a row of kSumColumns.
};

inline constexpr int64_t kSumColumns = 32;

using DepthwiseSums = void (*)(const DepthwiseLines& lines);

// Null if runs of this width and stride have no kernel. Any filter can be taken as runs of width and
// stride 1.
DepthwiseSums depthwise_sums(int64_t width, int64_t stride);

}  // namespace graven::dnn::cpu::simd
