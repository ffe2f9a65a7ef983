#pragma once

#include "dnn/cuda/kernels/epilogue.h"
#include "dnn/math/window.h"

namespace graven::dnn::cuda {

// Which of a convolution's three tensors is computed from the other two.
enum class Direction { Forward, BackwardData, BackwardFilter };

struct Convolution {
  DType dtype;
  Direction direction;
  WindowGeometry geometry;
  bool flipped;
  Epilogue epilogue;  // Forward only.
  void *x, *w, *y;
};

// Any convolution, without a workspace.
void run_direct(const Queue& queue, const Convolution& convolution);
// One filter per channel, of any size, stride, padding and dilation.
void run_depthwise(const Queue& queue, const Convolution& convolution);

// The outputs that a thread of the tiled depthwise kernel keeps in registers.
enum class DepthwiseTile { Small, Medium, Large };

// Forward, 2-D and NHWC, with square taps and equal strides. w is float32 and holds the channels last.
bool has_depthwise_tiles(DType dtype, const WindowGeometry& geometry);
void run_depthwise_tiles(const Queue& queue, const Convolution& convolution, DepthwiseTile tile);

}  // namespace graven::dnn::cuda
