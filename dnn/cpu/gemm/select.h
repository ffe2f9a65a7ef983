#pragma once

#include "dnn/cpu/gemm/micro_kernel.h"
#include "dnn/cpu/profile.h"

namespace graven::dnn::cpu {

// Whether a GEMM is large enough to gain by skipping zeros. Unlike the next, it does not depend on a timing.
bool suits_sparse(const GemmShape& shape, const CpuProfile& profile);
MicroKernelKind select_micro_kernel(const GemmShape& shape, const CpuProfile& profile,
                                    bool is_rectified = false);

}  // namespace graven::dnn::cpu
