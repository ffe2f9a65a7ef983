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

}  // namespace graven::dnn::cuda
