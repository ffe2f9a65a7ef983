#pragma once

#include <cstdint>

#include "dnn/cuda/queue.h"

// Tiles in shared memory, for the kernels that feed tensor cores.
namespace graven::dnn::cuda {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The rows of a swizzled tile are so long, and each of eight has its 16-byte chunks in another order.
inline constexpr int kRowBytes = 128, kSwizzleRows = 8;

__device__ __forceinline__ uint32_t swizzled_offset(unsigned row, unsigned byte) {
  return row * kRowBytes + (byte ^ row % kSwizzleRows * kVectorBytes);
}

// Where a lane points when its warp moves 16 rows of two chunks as a fragment: the `square`th such, across
// `row`.
__device__ __forceinline__ uint32_t square_offset(unsigned row, int square) {
  return row * kRowBytes + ((2 * square + threadIdx.x % 32 / 16) ^ row % kSwizzleRows) * kVectorBytes;
}

// Starts copying 16 bytes, or zeros if `present` is false.
__device__ __forceinline__ void copy_async(uint32_t to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0)
               : "memory");
}

// Likewise 4, 8 or 16 bytes, which also stay in the first-level cache.
template <int kBytes>
__device__ __forceinline__ void copy_async_cached(uint32_t to, const void* from, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
               "r"(present ? kBytes : 0)
               : "memory");
}

__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's copies but the latest kPending commits.
template <int kPending>
__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace graven::dnn::cuda
