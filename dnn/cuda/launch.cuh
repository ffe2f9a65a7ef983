#pragma once

#include <algorithm>

#include "dnn/cuda/overlap.cuh"
#include "dnn/cuda/queue.h"

namespace graven::dnn::cuda {

inline constexpr int kBlockThreads = 256;

struct Grid {
  dim3 blocks;
  int threads = kBlockThreads;
  int shared_bytes = 0;
  unsigned cluster_depth = 1;
  // Blocks that start early crowd onto the first multiprocessors that the kernel before leaves. With this,
  // each asks for so much shared memory that a multiprocessor has room for no more than its share of them.
  bool spreads = false;
  bool is_cooperative = false;  // All blocks run at once, and so may wait for each other.
};

inline unsigned blocks_for(int64_t count, int64_t per_block) {
  return static_cast<unsigned>(std::min<int64_t>((count + per_block - 1) / per_block, INT32_MAX));
}

// A kernel may start while the one before it still runs. It calls this, or its halves, before it touches
// anything but constants, and so lets the next one start in turn.
__device__ inline void await_inputs() {
  await_kernel_before();
  let_next_kernel_start();
}

// A block's place in a walk whose first step is at `start`: 0, or the last place.
__device__ __forceinline__ int place_from(int start, int distance) {
  return abs(start - distance);
}

template <class... Args>
void launch(const Queue& queue, void (*kernel)(Args...), Grid grid, const Args&... args) {
  if (grid.blocks.x == 0) return;
  constexpr int kLargestShare = 10;
  const int64_t share = blocks_for(int64_t{grid.blocks.x} * grid.blocks.z, queue.hardware.multiprocessors);
  int static_bytes = 0;
  if (grid.spreads && queue.hardware.has_clusters && share <= kLargestShare) {
    cudaFuncAttributes properties{};
    check(cudaFuncGetAttributes(&properties, kernel), "inspecting a kernel");
    static_bytes = properties.sharedSizeBytes;
    grid.shared_bytes =
        std::max<int>(grid.shared_bytes, queue.hardware.shared_bytes / (share + 1) - static_bytes);
  }
  if (constexpr int kDefaultLimit = 48 << 10; grid.shared_bytes + static_bytes > kDefaultLimit) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               queue.hardware.shared_bytes - static_bytes),
          "reserving shared memory");
  }
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {1, 1, grid.cluster_depth};
  unsigned used = !queue.hardware.has_clusters ? 0 : grid.cluster_depth > 1 ? 2 : 1;
  if (grid.is_cooperative) {
    attributes[0] = {cudaLaunchAttributeCooperative};
    attributes[0].val.cooperative = 1;
    used = 1;
  }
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
