#pragma once

#include "dnn/cuda/kernels/convolution.h"

namespace graven::dnn::cuda {

inline constexpr int kGemmDepthStep = 64, kMaxGemmSplits = 8;

// A block computes `rows` output cells of `columns` channels. `splits` blocks share the depth of one tile.
struct GemmTiling {
  int rows, columns;  // 64 or 128; 32, 64 or 128.
  int splits = 1;
};

// A float16, 2-D, NHWC convolution without groups as a matrix product on Hopper's tensor cores. Both channel
// counts are multiples of 8, w is a constant, and each tensor has fewer than 2^31 elements.
void run_implicit_gemm(const Queue& queue, const Convolution& convolution, const GemmTiling& tiling);

// Copies rows of cells to rows whose cells have a multiple of 8 channels, zeros filling the rest.
struct ChannelPadding {
  int64_t rows;
  int from_width, from_channels;
  int to_width, to_channels;  // If the channels are 4, two cells make up one of the convolution's.
  int left;                   // Cells of zeros in front of each row.
  const void* from;
  void* to;
};

void run(const Queue& queue, const ChannelPadding& padding);

}  // namespace graven::dnn::cuda
