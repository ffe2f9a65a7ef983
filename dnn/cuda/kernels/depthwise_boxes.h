#pragma once

#include <cuda.h>

#include "dnn/cuda/kernels/epilogue.h"
#include "dnn/math/window.h"

namespace graven::dnn::cuda {

// The results that one block computes for 64 channels, and the inputs that they read.
struct DepthwiseBox {
  static constexpr int kRows = 7;

  int samples, columns, in_rows, in_columns;
};

DepthwiseBox depthwise_box(const WindowGeometry& geometry);

// What the tiled depthwise kernel takes, at stride 1, in float16 with channels in multiples of 8, on Hopper's
// copy engine and tensor cores.
struct DepthwiseBoxes {
  CUtensorMap x, y;
  WindowGeometry geometry;
  bool flipped;
  Epilogue epilogue;  // Without z.
  const void* w;      // A constant.
};

void run(const Queue& queue, const DepthwiseBoxes& convolution);

}  // namespace graven::dnn::cuda
