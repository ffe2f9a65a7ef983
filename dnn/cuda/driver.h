#pragma once

#include <cuda.h>

#include "base/error.h"
#include "dnn/cuda/queue.h"

namespace graven::dnn::cuda {

// The plug-in does not link the driver, so that it loads, and can explain itself, where there is none.
template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kSinceVersion = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kSinceVersion, cudaEnableDefault, nullptr),
        "looking for a function");
  require(function != nullptr, "the NVIDIA driver lacks {}", name);
  return reinterpret_cast<Function*>(function);
}

}  // namespace graven::dnn::cuda
