#pragma once

#include <algorithm>

#include "dnn/cuda/kernels/queue.h"

namespace graven::dnn::cuda {

inline constexpr int kBlockThreads = 256;

struct Grid {
  dim3 blocks;
  int threads = kBlockThreads;
  int shared_bytes = 0;
  unsigned cluster_depth = 1;
};

inline unsigned blocks_for(int64_t count, int64_t per_block) {
  return static_cast<unsigned>(std::min<int64_t>((count + per_block - 1) / per_block, INT32_MAX));
}

// A kernel may start while the one before it still runs. Every kernel calls this before it touches anything
// but constants, and so lets the next one start in turn.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class... Args>
void launch(const Queue& queue, void (*kernel)(Args...), const Grid& grid, const Args&... args) {
  if (grid.blocks.x == 0) return;
  if (constexpr int kDefaultLimit = 48 << 10; grid.shared_bytes > kDefaultLimit) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               queue.hardware.shared_bytes),
          "reserving shared memory");
  }
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {1, 1, grid.cluster_depth};
  const unsigned used = !queue.hardware.has_clusters ? 0 : grid.cluster_depth > 1 ? 2 : 1;
  const cudaLaunchConfig_t config{grid.blocks,  dim3(grid.threads), static_cast<size_t>(grid.shared_bytes),
                                  queue.stream, attributes,         used};
  check(cudaLaunchKernelEx(&config, kernel, args...), "launching a kernel");
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    for_each_kernel(int64_t count, const __grid_constant__ Body body) {
  await_inputs();
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += step)
    body(index);
}

// Calls body(index) for each index below `count`, a thread each.
template <class Body>
void for_each(const Queue& queue, int64_t count, const Body& body) {
  // Small blocks spread little work over more of the chip.
  const int threads = count < int64_t{kBlockThreads} * queue.hardware.multiprocessors ? 64 : kBlockThreads;
  launch(queue, for_each_kernel<Body>, {blocks_for(count, threads), threads}, count, body);
}

}  // namespace graven::dnn::cuda
