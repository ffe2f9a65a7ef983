#pragma once

#include "dnn/kernel_table.h"

// Products with weights of 2 to 16 bits, which are read as they are stored.
namespace graven::dnn::cuda {

Algorithms gemv_algorithms();
Algorithms widening_gemm_algorithms();

// Whether a GEMV should beat a GEMM.
bool prefers_gemv(const Problem& product);
Preference select_narrow(const Problem& problem);

}  // namespace graven::dnn::cuda
