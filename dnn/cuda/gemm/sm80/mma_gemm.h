#pragma once

#include <optional>
#include <string>

#include "dnn/algorithm.h"
#include "dnn/cuda/gemm/sm80/kernels.h"

namespace graven::dnn::cuda {

// The GEMM of each group, of a MatMul or a forward convolution that MmaGemm takes.
struct MmaShape {
  int64_t groups, m, n, steps;

  int64_t tiles(const MmaGemm::Tiling& tiling) const;
  // As many as leave each block a few steps, and each multiprocessor about three blocks.
  int most_split_k(const MmaGemm::Tiling& tiling, const Hardware& hardware) const;
};

std::optional<MmaShape> mma_shape(const Problem& problem);

std::string mma_algorithm_name(const MmaGemm::Tiling& tiling);

}  // namespace graven::dnn::cuda
