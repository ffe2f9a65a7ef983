#pragma once

#include "dnn/cuda/kernels/queue.h"

namespace graven::dnn::cuda {

// For destructors, which cannot throw.
void warn_on_failure(cudaError_t status, const char* action) noexcept;

// Makes a device the thread's current one while it lives.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int ordinal_, outer_ = 0;
};

// A deleter that calls a function of the CUDA runtime.
template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { warn_on_failure(kDestroy(handle), "releasing a resource"); }
};

}  // namespace graven::dnn::cuda
