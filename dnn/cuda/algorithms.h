#pragma once

#include "dnn/algorithm.h"

namespace graven::dnn::cuda {

const Algorithms& algorithms() noexcept;

// The families, a file each.
Algorithms attention_algorithms();
Algorithms cublas_algorithms();
Algorithms cudnn_algorithms();
Algorithms depthwise_algorithms();
Algorithms direct_algorithms();
Algorithms elemwise_algorithms();
Algorithms implicit_gemm_algorithms();
Algorithms layout_algorithms();
Algorithms normalization_algorithms();
Algorithms portable_algorithms();
Algorithms reduction_algorithms();

// The rows once for each operator.
Algorithms for_operators(std::initializer_list<std::string_view> operators, const Algorithms& rows);

}  // namespace graven::dnn::cuda
