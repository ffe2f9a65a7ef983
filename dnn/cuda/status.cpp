#include "dnn/cuda/status.h"

#include "base/error.h"
#include "base/log.h"

namespace graven::dnn::cuda {
namespace {

std::string describe_failure(cudaError_t status, const char* action) {
  cudaGetLastError();  // Or the next library to look would take it for its own.
  return fmt::format("CUDA failed while {}: {}", action, cudaGetErrorString(status));
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) fail("{}", describe_failure(status, action));
}

void warn_on_failure(cudaError_t status, const char* action) noexcept {
  if (status != cudaSuccess && status != cudaErrorCudartUnloading)
    log::warning(describe_failure(status, action));
}

DeviceScope::DeviceScope(int ordinal) : ordinal_(ordinal) {
  check(cudaGetDevice(&outer_), "asking for the current device");
  check(cudaSetDevice(ordinal), "selecting the device");
}

DeviceScope::~DeviceScope() {
  if (outer_ != ordinal_) warn_on_failure(cudaSetDevice(outer_), "restoring the current device");
}

}  // namespace graven::dnn::cuda
