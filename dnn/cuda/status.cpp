#include "dnn/cuda/status.h"

#include <cuda.h>
#include <dlfcn.h>

#include "base/error.h"
#include "base/log.h"

namespace graven::dnn::cuda {
namespace {

std::string describe_failure(cudaError_t status, const char* action) {
  cudaGetLastError();  // Or the next library to look would take it for its own.
  return fmt::format("CUDA failed while {}: {}", action, cudaGetErrorString(status));
}

// The plug-in does not link the driver. A device is opened only once the runtime has found and loaded it.
template <class Function>
Function* driver_symbol(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

CUcontext current_context() {
  static auto* const get_current = driver_symbol<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  return get_current(&context) == CUDA_SUCCESS ? context : nullptr;
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) fail("{}", describe_failure(status, action));
}

void warn_on_failure(cudaError_t status, const char* action) noexcept {
  if (status != cudaSuccess && status != cudaErrorCudartUnloading)
    log::warning(describe_failure(status, action));
}

int current_device() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "asking for the current device");
  return ordinal;
}

DeviceScope::DeviceScope(int ordinal) : outer_(current_context()) {
  check(cudaSetDevice(ordinal), "selecting the device");
}

DeviceScope::DeviceScope(int ordinal, std::nothrow_t) noexcept : outer_(current_context()) {
  warn_on_failure(cudaSetDevice(ordinal), "selecting the device");
}

// cudaSetDevice could not go back to having no context: it would create one on GPU 0.
DeviceScope::~DeviceScope() {
  if (current_context() == outer_) return;
  static auto* const set_current = driver_symbol<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  const CUresult status = set_current(static_cast<CUcontext>(outer_));
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_DEINITIALIZED)
    log::warning("CUDA failed while restoring the thread's context");
}

}  // namespace graven::dnn::cuda
