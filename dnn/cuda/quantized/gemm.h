#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/math/linear_geometry.h"
#include "dnn/math/requantization.h"

namespace graven::dnn::cuda {

// The depth of a GEMM goes in steps, and its columns in strips.
inline constexpr int kStepBytes = 128, kStripColumns = 64, kMostTapsPerAxis = 16;

// The weights as the tensor cores read them. For each filter: for each step, a swizzled row per column; then
// the sum of each column. With groups, a strip reads the channels of its own groups alone.
struct IntegerFilter {
  LinearGeometry given;
  int block_height, block_width;  // So many pixels of the given image are one pixel for the kernel.
  int channels;                   // Of such a pixel.
  int window;                     // How many of them a strip reads.
  int taps_across, steps;
  int columns;  // Padded.

  GRAVEN_HOST_DEVICE int64_t sums_offset() const { return int64_t{steps} * columns * kStepBytes; }
  GRAVEN_HOST_DEVICE int64_t bytes() const { return sums_offset() + columns * sizeof(int32_t); }

  GRAVEN_HOST_DEVICE int first_channel(int strip) const {
    if (window == channels) return 0;
    const int64_t first = int64_t{strip} * kStripColumns / given.g.group_outputs() * given.g.group_inputs();
    return static_cast<int>(first < channels - window ? first / kVectorBytes * kVectorBytes
                                                      : channels - window);
  }

  // `index` counts the columns of all filters. They are so ordered that those which the tensor cores leave
  // with one thread are 16 neighbouring channels.
  GRAVEN_HOST_DEVICE void pack_column(const int8_t* w, int64_t index, int8_t* packed) const {
    const WindowGeometry& g = given.g;
    const int64_t filter = index / columns;
    const int column = static_cast<int>(index % columns);
    const int row = column / kStripColumns * kStripColumns + column % 16 / 2 * 8 +
                    column % kStripColumns / 16 * 2 + column % 2;
    packed += filter * bytes();
    const auto at = [&](uint32_t depth) -> int8_t& {
      return packed[(int64_t{depth / kStepBytes} * columns + row) * kStepBytes +
                    (depth % kStepBytes ^ row % 8 * kVectorBytes)];
    };
    for (int depth = 0; depth < steps * kStepBytes; ++depth) at(depth) = 0;
    uint32_t sum = 0;
    for (int64_t tap = 0; column < g.out_channels && tap < g.taps(); ++tap) {
      const int64_t down = tap / g.width.taps;
      const int64_t right = tap % g.width.taps;
      const int64_t start = (down / block_height * taps_across + right / block_width) * window +
                            (down % block_height * block_width + right % block_width) * g.in_channels +
                            column / g.group_outputs() * g.group_inputs() -
                            first_channel(column / kStripColumns);
      const int8_t* value = w + given.weight_at(filter, column, tap);
      for (int64_t depth = start, end = start + g.group_inputs(); depth < end;
           ++depth, value += given.w_strides.channel)
        sum += at(depth) = *value;
    }
    reinterpret_cast<uint32_t*>(packed + sums_offset())[column] = sum;
  }
};

void pack(const Queue& queue, const IntegerFilter& filter, const int8_t* w, int8_t* packed);

enum class IntegerTile { Warps128x64, Warpgroup128x128, Warpgroup128x64, Warpgroup64x64 };

// A quantised, 2-D, NHWC convolution or a GEMM on tensor cores. The pixels of x are whole vectors.
struct IntegerGemm {
  WindowGeometry geometry;
  IntegerFilter filter;
  IntegerTile tile;
  math::Requantization steps;
  const void* x;
  const int8_t* w;
  const float* weight_scales;
  const int32_t* bias;
  const void* z;
  void* y;
};

void run(const Queue& queue, const IntegerGemm& gemm);

}  // namespace graven::dnn::cuda
