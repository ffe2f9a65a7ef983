#pragma once

#include "dnn/cuda/common/epilogue.h"

// The transforms of Winograd's F(4x4, 3x3) on float32 NHWC tensors. Each turns pixels into 36 points, or
// back.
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

// Its points are [36, outputs, inputs].
struct WinogradFilter {
  int outputs, inputs;
  bool flipped;
  bool is_transposed;  // The image has the channels of `outputs`, as in the gradient of the data.
  const float* w;      // Null in the gradient of the filter.
};

// The image that is cut into patches. Those that dnn/math/winograd.h rules out get zeros for points, and
// their share of the result is summed directly.
struct Patches {
  TiledImage image;
  int out_height, out_width;
  const float* x;
  bool* is_direct;         // Per tile, aligned to 8 bytes.
  float* energies;         // Per pixel.
  float* largest_weights;  // Per channel.
};

// The 6x6 patches that the tiles of a result read.
void patches_to_points(const Queue& queue, const Patches& patches, const WinogradFilter& filter,
                       float* points);
// The 4x4 tiles of a result, and the adjoint of that.
void points_to_tiles(const Queue& queue, const Patches& patches, const WinogradFilter& filter,
                     const TiledImage& image, const float* points, const Epilogue& epilogue, float* y);
void tiles_to_points(const Queue& queue, const TiledImage& image, const float* dy, float* points);

void filter_to_points(const Queue& queue, const WinogradFilter& filter, float* points);
// The adjoint, of the sum over the parts of [36, parts, outputs, inputs], which it overwrites.
void points_to_filter(const Queue& queue, const Patches& patches, const WinogradFilter& filter,
                      const float* dy, float* points, int parts, float* dw);

}  // namespace graven::dnn::cuda
