#pragma once

#include "dnn/kernel_table.h"

// The other operators, a file each.
namespace graven::dnn::cpu {

Algorithms batch_norm_algorithms();
Algorithms cache_append_algorithms();
Algorithms concat_algorithms();
Algorithms fourier_algorithms();
Algorithms grid_sample_algorithms();
Algorithms grouped_matmul_algorithms();
Algorithms indexing_algorithms();
Algorithms lrn_algorithms();
Algorithms non_max_suppression_algorithms();
Algorithms non_zero_algorithms();
Algorithms normalization_algorithms();
Algorithms pad_algorithms();
Algorithms pooling_gradient_algorithms();
Algorithms portable_algorithms();
Algorithms random_algorithms();
Algorithms recurrence_algorithms();
Algorithms recurrence_step_algorithms();
Algorithms resize_algorithms();
Algorithms roi_align_algorithms();
Algorithms separable_pooling_algorithms();
Algorithms sort_rows_algorithms();
Algorithms top_k_algorithms();
Algorithms window_algorithms();

}  // namespace graven::dnn::cpu
