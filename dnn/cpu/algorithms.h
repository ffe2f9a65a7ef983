#pragma once

#include "dnn/algorithm.h"

// The fast CPU algorithms. Each file here plans the work and splits it among threads; the vector code is in
// simd/.
namespace graven::dnn::cpu {

Algorithms algorithms();

// The families, a file each.
Algorithms attention_algorithms();
Algorithms batch_norm_algorithms();
Algorithms convolution_algorithms();
Algorithms depthwise_algorithms();
Algorithms elemwise_algorithms();
Algorithms filter_gradient_algorithms();
Algorithms integer_elemwise_algorithms();
Algorithms layout_algorithms();
Algorithms matmul_algorithms();
Algorithms movement_algorithms();
Algorithms normalization_algorithms();
Algorithms pooling_algorithms();
Algorithms pooling_gradient_algorithms();
Algorithms recurrence_algorithms();
Algorithms resize_algorithms();
Algorithms transposed_convolution_algorithms();
Algorithms winograd_algorithms();

// Whether every tensor is float32 and has elements.
bool is_plain_float32(const Problem& problem);
// Whether a convolution, in any direction, is also in NHWC and does not flip its filter.
bool is_plain_convolution(const Problem& problem);

}  // namespace graven::dnn::cpu
