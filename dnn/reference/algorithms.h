#pragma once

#include "dnn/algorithm.h"

// Plain loops for every operator and dtype: the oracle of the tests, and the CPU's last resort.
namespace graven::dnn::reference {

Algorithms algorithms();

// The families, a file each.
Algorithms attention_algorithms();
Algorithms convolution_algorithms();
Algorithms elemwise_algorithms();
Algorithms fourier_algorithms();
Algorithms layout_algorithms();
Algorithms matmul_algorithms();
Algorithms normalization_algorithms();
Algorithms pooling_algorithms();
Algorithms random_algorithms();
Algorithms reduce_algorithms();

}  // namespace graven::dnn::reference
