#pragma once

#include <cublasLt.h>

#include <memory>
#include <mutex>

namespace graven::dnn::cuda {

// A device's handle, which any thread may use. It is made on first use, since that takes a while.
class Cublas {
 public:
  cublasLtHandle_t handle();

 private:
  std::mutex mutex_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace graven::dnn::cuda
