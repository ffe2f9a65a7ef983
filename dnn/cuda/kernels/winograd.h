#pragma once

#include "dnn/cuda/kernels/epilogue.h"

// The transforms of Winograd's F(4x4, 3x3) on float32 NHWC tensors. Each turns cells into 36 points, or back.
namespace graven::dnn::cuda {

inline constexpr int kWinogradTaps = 3, kWinogradTile = 4, kWinogradPatch = 6;
inline constexpr int kWinogradPoints = kWinogradPatch * kWinogradPatch;

// An image under a grid of tiles. Its points are [36, tiles, channels].
struct TiledImage {
  int batch, height, width, channels;
  int down, across;
  int tiles;              // Any beyond the last sample are zero.
  int pad_top, pad_left;  // Of the first patch.
};

// The 6x6 patches that the tiles of a result read.
void patches_to_points(const Queue& queue, const TiledImage& image, const float* x, float* points);
// The 4x4 tiles of a result, and the adjoint of that.
void points_to_tiles(const Queue& queue, const TiledImage& image, const float* points,
                     const Epilogue& epilogue, float* y);
void tiles_to_points(const Queue& queue, const TiledImage& image, const float* dy, float* points);

// Its points are [36, outputs, inputs].
struct WinogradFilter {
  int outputs, inputs;
  bool flipped;
};

void filter_to_points(const Queue& queue, const WinogradFilter& filter, const float* w, float* points);
// The adjoint, of the sum over the parts of [36, parts, outputs, inputs], which it overwrites.
void points_to_filter(const Queue& queue, const WinogradFilter& filter, float* points, int parts, float* dw);

}  // namespace graven::dnn::cuda
