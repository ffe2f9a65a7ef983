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

// With `adds`, the two inputs of an Add come first, and their sum is normalised.
KernelPtr layer_norm_kernel(const Problem& problem, bool adds);

}  // namespace graven::dnn::cuda
