#pragma once

#include "dnn/kernel_table.h"

// The other operators, a file each.
namespace graven::dnn::cuda {

Algorithms fourier_algorithms();
Algorithms layout_algorithms();
Algorithms normalization_algorithms();
Algorithms portable_algorithms();
Algorithms random_algorithms();
Algorithms reduction_algorithms();

}  // namespace graven::dnn::cuda
