#pragma once

#include "dnn/kernel_table.h"

// The other operators, a file each.
namespace graven::dnn::cuda {

Algorithms fourier_algorithms();
Algorithms layout_algorithms();
Algorithms normalization_algorithms();
Algorithms parallel_algorithms();
Algorithms portable_algorithms();
Algorithms random_algorithms();
Algorithms recurrence_algorithms();
Algorithms reduction_algorithms();

Preference select_parallel(const Problem& problem);

}  // namespace graven::dnn::cuda
