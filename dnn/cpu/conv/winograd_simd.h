#pragma once

#include <cstdint>

#include "dnn/cpu/simd/activation.h"

namespace graven::dnn::cpu::simd {

// The inputs of one tile, in the channels of one group.
struct WinogradPatch {
  const float* const* pixels;
  int64_t first_channel, channels;
  const float* scales;         // Of all channels; see weigh_channels.
  const float* window_scales;  // The same, or without the channels that a window cannot count on.
  int64_t rows, columns;       // Of the windows whose outputs lie in the image. A line has one row.
  int64_t taps;                // Along each axis, how many of a window's first pixels it reads in full.
};

// The transforms of Winograd's method along one axis or two. Along each, a patch of `points` pixels gives
// points - taps + 1 outputs. They run along channels, and transformed values lie `point_stride` apart.
struct WinogradKernels {
  // `taps` has a row of `count` floats for each.
  void (*transform_filter)(const float* taps, int64_t count, float* points, int64_t point_stride);
  // `pixels` holds the address of each pixel of the patch. It writes whole vectors, so it may pass the last
  // channel. They start `spread` vectors apart.
  void (*transform_input)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride,
                          int64_t spread);
  // `pixels` holds the offset of each output pixel in `out` and `addend`, or -1 beyond the image.
  void (*transform_output)(const float* points, int64_t point_stride, int64_t channels, const int64_t* pixels,
                           const float* bias, const float* addend, const Activation& activation, float* out);
  // The rounding error of each output grows with the largest pixel of the whole patch. This holds if that
  // pixel is finite and not far larger than any window, so that each output is as good as a direct sum.
  bool (*is_accurate)(const WinogradPatch& patch);
};

// How much each input channel counts, from `rows` rows of the weights of one group.
void weigh_channels(const float* w, int64_t rows, int64_t channels, float* scales);

inline constexpr int kMostWinogradPoints = 36;

// The products of the method with 6x6 points for a few tiles, from a 3x3 filter that is transformed in
// registers. A group is a vector for each point and tile. `inputs` has one for each vector of input channels,
// and `products` is one. `filter` has a vector of outputs for each input channel and tap.
using LeanProducts = void (*)(const float* inputs, const float* filter, int64_t input_vectors,
                              float* products);
inline constexpr int kLeanPoints = 6, kLeanTiles = 4;
// Null without AVX-512, where the registers are too few or the loads too many.
LeanProducts lean_products();

// Null if there are none of this size.
const WinogradKernels* winograd_kernels(int64_t points, int64_t taps, int axes);

}  // namespace graven::dnn::cpu::simd
