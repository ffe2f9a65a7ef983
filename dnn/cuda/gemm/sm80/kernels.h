#pragma once

#include "dnn/cuda/common/epilogue.h"
#include "dnn/math/row_strides.h"
#include "dnn/math/window.h"

namespace graven::dnn::cuda {

// An NHWC convolution of any rank, window, groups and channels, as a GEMM for each group on any tensor cores.
// K runs through the taps of a window and the channels of each without gaps, so few channels waste nothing.
struct MmaGemm {
  static constexpr int kStepBytes = 128;  // Of K.

  // A block computes `m` output pixels of `n` channels.
  struct Tiling {
    int m, n;
    int split_k = 1;  // So many blocks share the K of a tile, and a second kernel adds up their sums.
  };

  DType dtype;  // float16, bfloat16 or float32.
  WindowGeometry geometry;
  Tiling tiling;
  Epilogue epilogue;
  const void* x;
  const void* w;  // For each step, that part of every filter, filled up with zeros.
  void* y;
  float* partial_sums;  // With split-K, a y for each part.
  RowStrides pixel_strides;
};

void run(const Queue& queue, const MmaGemm& gemm);

}  // namespace graven::dnn::cuda
