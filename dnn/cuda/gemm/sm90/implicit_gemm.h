#pragma once

#include <string>
#include "dnn/cuda/gemm/sm90/lowering.h"

namespace graven::dnn::cuda {

KernelPtr make_implicit_gemm(const Problem& problem, const Lowered& lowered, GemmTiling tiling);

// The algorithm that has this tiling.
std::string algorithm_name(const GemmTiling& tiling);

}  // namespace graven::dnn::cuda
