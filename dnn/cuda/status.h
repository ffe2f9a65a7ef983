#pragma once

#include <new>

#include "dnn/cuda/queue.h"

namespace graven::dnn::cuda {

// For destructors, which cannot throw.
void warn_on_failure(cudaError_t status, const char* action) noexcept;

// Makes a device the thread's current one while it lives. Afterwards the thread has the context that it had
// before, which may be none. Any call into CUDA from a thread that has none creates one on GPU 0, so all our
// calls are made inside a scope.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  // For destructors: it only warns.
  DeviceScope(int ordinal, std::nothrow_t) noexcept;
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  void* outer_;  // A CUcontext.
};

// Asking creates no context.
int current_device();

// A deleter that calls a function of the CUDA runtime, on the device that was current when it was made.
template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const {
    const DeviceScope scope(ordinal, std::nothrow);
    warn_on_failure(kDestroy(handle), "releasing a resource");
  }

  int ordinal = current_device();
};

}  // namespace graven::dnn::cuda
