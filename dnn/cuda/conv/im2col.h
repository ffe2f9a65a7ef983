#pragma once

#include "dnn/cuda/common/convolution.h"

// The windows of a 2-D, float32, NHWC convolution as the rows of a matrix: [output pixels, taps * channels].
namespace graven::dnn::cuda {

void im2col(const Queue& queue, const WindowGeometry& geometry, const float* x, float* windows);
// The adjoint: each pixel is the sum of its places in the windows.
void col2im(const Queue& queue, const WindowGeometry& geometry, const float* windows, float* dx);

}  // namespace graven::dnn::cuda
