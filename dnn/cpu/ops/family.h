#pragma once

#include "dnn/kernel_table.h"

// The other operators, a file each.
namespace graven::dnn::cpu {

Algorithms batch_norm_algorithms();
Algorithms fourier_algorithms();
Algorithms grouped_matmul_algorithms();
Algorithms layout_algorithms();
Algorithms movement_algorithms();
Algorithms normalization_algorithms();
Algorithms pooling_algorithms();
Algorithms pooling_gradient_algorithms();
Algorithms portable_algorithms();
Algorithms random_algorithms();
Algorithms recurrence_algorithms();
Algorithms recurrence_step_algorithms();
Algorithms resize_algorithms();

}  // namespace graven::dnn::cpu
