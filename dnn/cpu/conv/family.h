#pragma once

#include "dnn/kernel_table.h"

// Float convolutions and their gradients.
namespace graven::dnn::cpu {

Algorithms convolution_algorithms();
Algorithms depthwise_algorithms();
Algorithms dot_convolution_algorithms();
Algorithms filter_gradient_algorithms();
Algorithms folded_winograd_algorithms();
Algorithms lean_winograd_algorithms();
Algorithms planar_algorithms();
Algorithms transposed_convolution_algorithms();
Algorithms winograd_algorithms();

Preference select_convolution(const Problem& problem);

}  // namespace graven::dnn::cpu
