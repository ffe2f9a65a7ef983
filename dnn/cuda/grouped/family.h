#pragma once

#include "dnn/kernel_table.h"

// Products with the matrices that each row selects, as in a mixture of experts.
namespace graven::dnn::cuda {

Algorithms grouped_gemm_algorithms();

Preference select_grouped(const Problem& problem);

}  // namespace graven::dnn::cuda
