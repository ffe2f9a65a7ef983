#pragma once

#include "dnn/cuda/common/convolution.h"

// Forward, 2-D, NHWC depthwise convolutions of 3x3, 5x5 or 7x7 taps and equal strides of 1 or 2, without z.
namespace graven::dnn::cuda {

bool is_common_depthwise(const WindowGeometry& geometry);

// The outputs that a thread keeps in registers.
enum class DepthwiseTile { Small, Medium };

// In float16 or float32. w is float32 and holds the channels last.
void run_depthwise_tiles(const Queue& queue, const Convolution& convolution, DepthwiseTile tile);

// Unlike the rest, this takes any 1-D or 2-D window, any number of channels, and z. w is as for tiles.
bool is_planar_depthwise(const WindowGeometry& geometry);
void run_depthwise_planar(const Queue& queue, const Convolution& convolution);

// The others take float16, channels in multiples of 8 and a constant bias.

// How a sample's results are cut up among threads.
struct DepthwiseStrips {
  static constexpr int kColumns = 7;

  int across, down, rows;

  DepthwiseStrips(const WindowGeometry& geometry, const Hardware& hardware);

  int count() const { return across * down; }
  int most_pixels() const { return rows * kColumns; }
};

// Not for 5x5 taps at stride 1. w is as for tiles. Unless `shares` is null, it gets an image with a pixel for
// each strip: the sum of its results over most_pixels().
void run_depthwise_strips(const Queue& queue, const Convolution& convolution, void* shares);

// For 5x5 taps at stride 1, not flipped, on tensor cores.
void run_depthwise_mma(const Queue& queue, const Convolution& convolution);

}  // namespace graven::dnn::cuda
