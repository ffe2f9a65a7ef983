#pragma once

#include "dnn/cuda/common/epilogue.h"
#include "dnn/math/row_strides.h"
#include "dnn/math/window.h"

namespace graven::dnn::cuda {

// A forward NHWC convolution on any tensor cores. A block brings a tile of the input with its halo into
// shared memory once, and reads every tap from there, whereas an implicit GEMM fetches each pixel again for
// each tap. The block's filters stay in shared memory too, so this is for few channels or narrow groups.
struct HaloConvolution {
  static constexpr int kStepBytes = 2 * kVectorBytes;  // Of K.

  // A bundle is as few groups as have whole vectors of inputs and of outputs. It is computed as one, with
  // zeros between its groups' weights. Its K runs through the taps, and the vectors of each.
  struct Channels {
    int inputs, outputs;  // Of a bundle.
    int vectors, steps;   // For one pixel, and for a window.
    int strip, strips;    // A warp takes a strip of 8, 16 or 32 of its filters at a time.
    int bundles;

    int filter_bytes() const { return strips * steps * strip * kStepBytes; }
    // Of a window, so that an int for each makes whole vectors.
    int padded_vectors() const { return (steps + 1) / 2 * 4; }
  };

  struct Extents {
    int depth, height, width;

    constexpr int count() const { return depth * height * width; }
  };

  struct Tiling {
    Extents tile, halo;  // Output pixels, and the input pixels that they read.
    int warp_pixels;     // 32 or 64.
    int bundles;         // Of a block.
    int stages;          // 2 if it goes on to further tiles.
    int threads, blocks;

    // An odd number of vectors keeps neighbouring pixels in different banks.
    int pixel_bytes(const Channels& channels) const {
      return (bundles * channels.vectors | 1) * kVectorBytes;
    }
    int padded_pixels() const { return (tile.count() + warp_pixels - 1) / warp_pixels * warp_pixels; }
    int shared_bytes(const Channels& channels) const {
      constexpr int kInt = sizeof(int);
      const int stage = padded_pixels() * kInt + halo.count() * pixel_bytes(channels);
      return bundles * channels.filter_bytes() + (channels.padded_vectors() + padded_pixels()) * kInt +
             stages * stage;
    }
  };

  // So many threads fit into the registers of a multiprocessor.
  static constexpr int resident_threads(int strip, int warp_pixels, int element_bytes) {
    return element_bytes == 2 && strip * warp_pixels <= 512 ? 768 : 512;
  }

  // Where a weight lies among those of its strip, in elements. A lane reads its share of a vector of K in one
  // access, and the columns that the tensor cores leave with it are neighbouring channels.
  static constexpr int packed_position(int strip, int lanes, int filter, int k) {
    const int across = strip / 8, per_word = lanes / 4;
    const int column = filter / (2 * across) * 2 + filter % 2, lane = column * 4 + k % lanes / per_word;
    return ((k / lanes * 32 + lane) * across + filter % (2 * across) / 2) * per_word + k % per_word;
  }

  DType dtype;  // float16, bfloat16 or float32.
  // A tile may span the samples of a batch of 2-D images, which is here their depth.
  WindowGeometry geometry;
  Channels channels;
  Tiling tiling;
  bool is_planar_float32;  // x is as a caller gives it: float32 and NCHW.
  Epilogue epilogue;
  const void* x;
  const void* w;  // Strip after strip.
  void* y;
  RowStrides pixel_strides;
};

void run(const Queue& queue, const HaloConvolution& convolution);

}  // namespace graven::dnn::cuda
