#pragma once

// The two halves of await_inputs, for a kernel that fetches ahead of its turn or lets the next one do so.
namespace graven::dnn::cuda {

// Every kernel must call it, so that a kernel never ends before the one that it follows.
__device__ __forceinline__ void await_kernel_before() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Into the second-level cache. That is safe even for memory that an earlier kernel still writes.
__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace graven::dnn::cuda
