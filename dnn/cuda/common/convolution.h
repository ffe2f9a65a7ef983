#pragma once

#include "dnn/cuda/common/epilogue.h"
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
// After a method that fills its windows or groups up with zero weights, which make a NaN of a value that is
// not finite. That spoils all channels of a group in some pixels, and this computes those again. Not for the
// filter's gradient. With `is_planar_float32`, x is float32 and NCHW, beside float16 and NHWC.
void repair_convolution(const Queue& queue, const Convolution& convolution, bool is_planar_float32 = false);
// After a kernel that gives 0 for minus infinity, as cuDNN's do on tensor cores. This computes the zeros of a
// pixel again if anything that they read is infinite. Not for the filter's gradient.
void restore_infinities(const Queue& queue, const Convolution& convolution);
// One filter per channel, of any size, stride, padding and dilation.
void run_depthwise(const Queue& queue, const Convolution& convolution);

}  // namespace graven::dnn::cuda
