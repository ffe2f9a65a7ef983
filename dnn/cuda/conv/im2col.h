#pragma once

#include "dnn/cuda/common/convolution.h"

// The windows of a 2-D, float32, NHWC convolution as the rows of a matrix: [output cells, taps * channels].
namespace graven::dnn::cuda {

void unfold(const Queue& queue, const WindowGeometry& geometry, const float* x, float* windows);
// The adjoint: each cell is the sum of its places in the windows.
void fold(const Queue& queue, const WindowGeometry& geometry, const float* windows, float* dx);

}  // namespace graven::dnn::cuda
