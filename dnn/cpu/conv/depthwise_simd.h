#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// Neighbouring output pixels computed at once. With the 7 weights of the widest filter row, 16 registers hold
// them.
inline constexpr int kDepthwisePixels = 7;

// Some lines of up to kDepthwisePixels neighbouring output pixels, over all channels. A vector of channels
// goes through all the lines before the next does, so that the inputs which they share stay in the
// first-level cache.
struct DepthwiseTile {
  // The filter rows of one output line that do not lie in the padding.
  struct Line {
    const float* const* inputs;  // The start of the input line of each.
    int64_t first_row, rows;
  };
  // Taps of a filter row that read neighbouring pixels. They read (kDepthwisePixels - 1) * stride + width
  // pixels.
  struct Piece {
    int64_t offset;    // Of the first pixel in its line.
    uint32_t present;  // A bit for each pixel that is not padding.
  };

  const Line* lines;
  int64_t line_count;
  const Piece* pieces;
  int64_t piece_count, pixel_stride;
  // For each vector of channels, a vector per filter row, piece, input channel of a group and tap of the
  // piece.
  const float* weights;
  int64_t weight_stride;
  int64_t channels, pixels;
  int64_t group_channels;  // Inputs and outputs alike. A power of two.
  const float* bias;
  const float* addend;
  float* out;
  int64_t out_line_stride, out_pixel_stride;
  float low, high;
};

using DepthwiseFunction = void (*)(const DepthwiseTile& tile);

// Null if pieces of this width and stride have no kernel. Width 1 at stride 1 has one, and it alone takes a
// row in several pieces.
DepthwiseFunction depthwise_function(int64_t width, int64_t stride, int64_t group_channels);

}  // namespace graven::dnn::cpu::simd
