#pragma once

#include "dnn/cuda/common/epilogue.h"
#include "dnn/math/row_strides.h"
#include "dnn/math/window.h"

namespace graven::dnn::cuda {

struct Convolution {
  DType dtype;
  Direction direction;
  WindowGeometry geometry;
  bool flipped;
  Epilogue epilogue;  // Forward only.
  void *x, *w, *y;
  RowStrides pixel_strides;  // In NHWC. Only the kernels that say so heed them.
};

// Any convolution, without a workspace.
void run_direct(const Queue& queue, const Convolution& convolution);
// After a method that fills its windows up with zero weights, which make a NaN of a value that is not finite.
// That spoils all channels of some pixels, and this computes those again. For 16-bit floats and NHWC,
// forward; with `is_planar_float32`, x is float32 and NCHW.
void repair_padded_windows(const Queue& queue, const Convolution& convolution, bool is_planar_float32);
// After cuDNN, whose kernels give 0 for minus infinity on tensor cores, and spread NaN among narrow groups.
// This computes the zeros and NaNs of a pixel again if anything that it reads is not finite. Not for the
// filter's gradient.
void repair_zeros_and_nans(const Queue& queue, const Convolution& convolution);
// One filter per channel, of any size, stride, padding and dilation.
void run_depthwise(const Queue& queue, const Convolution& convolution);

}  // namespace graven::dnn::cuda
