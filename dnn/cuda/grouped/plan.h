#pragma once

#include <optional>

#include "dnn/algorithm.h"
#include "dnn/cuda/grouped/grouped_gemm.h"

namespace graven::dnn::cuda {

// Without addresses. Empty for another operator, or for what the kernels cannot run.
std::optional<GroupedGemm> plan_grouped_gemm(const Problem& problem);

}  // namespace graven::dnn::cuda
