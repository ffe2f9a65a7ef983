#pragma once

// The blocks of a cluster run at the same time, and reach each other's shared memory.
namespace graven::dnn::cuda {

__device__ __forceinline__ void arrive_in_cluster() {
  asm volatile("barrier.cluster.arrive;" ::: "memory");
}

__device__ __forceinline__ void await_cluster() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void synchronize_cluster() {
  arrive_in_cluster();
  await_cluster();
}

// The same place in the shared memory of another block.
template <class T>
__device__ __forceinline__ T* in_block(T* own, int block) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(block));
  return own;
}

}  // namespace graven::dnn::cuda
