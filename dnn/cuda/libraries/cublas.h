#pragma once

#include <cublasLt.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include "base/function_ref.h"

namespace graven::dnn::cuda {

// What cuBLAS keeps for a device. Any thread may use it.
class Cublas {
 public:
  using Algorithm = std::optional<cublasLtMatmulHeuristicResult_t>;
  using Question = std::array<int64_t, 11>;  // All that a search depends on.

  // Made on first use, since that takes a while.
  cublasLtHandle_t handle();
  // A search takes longer than a small GEMM, and the layers of a network ask the same.
  Algorithm remembered(const Question& question, FunctionRef<Algorithm()> search);

 private:
  std::mutex mutex_;
  std::shared_ptr<cublasLtContext> handle_;
  std::map<Question, Algorithm> answers_;
};

}  // namespace graven::dnn::cuda
