#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ bool has_warpgroups = true;
#else
__device__ bool has_warpgroups = false;
#endif

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  return now;
}

__global__ void stall_kernel(int microseconds) {
  await_inputs();
  for (const uint64_t start = nanoseconds(); nanoseconds() - start < microseconds * uint64_t{1000};) {
  }
}

}  // namespace

cudaError_t find_features(Hardware& hardware) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, stall_kernel);
  hardware.has_clusters = attributes.ptxVersion >= 90;
  return status != cudaSuccess ? status
                               : cudaMemcpyFromSymbol(&hardware.has_warpgroups, has_warpgroups, sizeof(bool));
}

void stall(const Queue& queue, int microseconds) {
  launch(queue, stall_kernel, {1, 1}, microseconds);
}

}  // namespace graven::dnn::cuda
