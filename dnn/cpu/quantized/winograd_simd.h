#pragma once

#include <cstdint>

// The transforms of Winograd's F(2x2, 3x3) on integers, where it is exact. A tile has 4x4 points.
namespace graven::dnn::cpu::simd {

inline constexpr int kIntegerPoints = 16;
inline constexpr int64_t kTransformedChannels = 16;  // The channels must be a multiple of this.

struct IntegerWinogradKernels {
  // From the 16 pixels of a tile, each byte xored with `flip`, to its points, which are `stride` apart.
  void (*transform_input)(const uint8_t* const* pixels, int64_t channels, uint8_t flip, int16_t* points,
                          int64_t stride);
  // From the products of a row of tiles, to the sums of its two lines, which are `line_stride` apart. Each
  // tile and each pixel is a row of `width`. The weights were transformed at four times their size.
  void (*transform_output)(const int32_t* points, int64_t stride, int64_t tiles, int64_t width, int32_t* sums,
                           int64_t line_stride);
};

const IntegerWinogradKernels& integer_winograd_kernels();

}  // namespace graven::dnn::cpu::simd
