#pragma once

#include <cuda.h>

#include <cstdint>

// Hopper's Tensor Memory Accelerator (TMA), and the barriers in shared memory that its copies report to.
// Addresses in shared memory are 32-bit.
namespace graven::dnn::cuda {

struct Barrier {
  static constexpr int kBytes = 8;

  uint32_t address;

  __device__ void reset(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // At the same barrier of any block of the cluster.
  __device__ void arrive_in(int block) const {
    asm volatile(
        "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }" ::
            "r"(address),
        "r"(block)
        : "memory");
  }
  // The phase then also waits for that many bytes.
  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  __device__ void await(int parity) const {
    for (int passed = 0; passed == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
          : "=r"(passed)
          : "r"(address), "r"(parity)
          : "memory");
    }
  }
};

// True for one thread of the warp, and always the same one.
__device__ __forceinline__ bool is_elected() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

// TMA then sees what this thread has written to shared memory.
__device__ __forceinline__ void publish_to_copies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void prefetch(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void copy_bytes(uint32_t to, const void* from, int bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address)
      : "memory");
}

__device__ __forceinline__ void copy_rows(uint32_t to, const CUtensorMap& map, int column, int row,
                                          Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
      "[%4];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(done.address)
      : "memory");
}

// To the same place in both blocks of a cluster, reporting to the same barrier of each.
__device__ __forceinline__ void copy_rows_to_pair(uint32_t to, const CUtensorMap& map, int column, int row,
                                                  Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(done.address), "h"(uint16_t{0b11})
      : "memory");
}

__device__ __forceinline__ void copy_head(uint32_t to, const CUtensorMap& map, int column, int row, int head,
                                          int n, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(head), "r"(n), "r"(done.address)
      : "memory");
}

// Leaves out what lies beyond the tensor.
__device__ __forceinline__ void store_head(uint32_t from, const CUtensorMap& map, int column, int row,
                                           int head, int n) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];"
      "cp.async.bulk.commit_group;" ::"r"(from),
      "l"(&map), "r"(column), "r"(row), "r"(head), "r"(n)
      : "memory");
}

// Until this thread's stores have read their shared memory.
__device__ __forceinline__ void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Waits until they have also arrived, and ordinary loads and stores come after them.
__device__ __forceinline__ void complete_stores() {
  asm volatile("cp.async.bulk.wait_group 0; fence.proxy.async;" ::: "memory");
}

// One tap of a run of windows, the first of which has its corner at (n, top, left).
__device__ __forceinline__ void copy_tap(uint32_t to, const CUtensorMap& map, int channel, int left, int top,
                                         int n, uint16_t right, uint16_t down, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(left), "r"(top), "r"(n), "r"(done.address), "h"(right), "h"(down)
      : "memory");
}

__device__ __forceinline__ void copy_tap(uint32_t to, const CUtensorMap& map, int channel, int left, int top,
                                         int front, int n, uint16_t right, uint16_t down, uint16_t back,
                                         Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(left), "r"(top), "r"(front), "r"(n), "r"(done.address), "h"(right),
      "h"(down), "h"(back)
      : "memory");
}

}  // namespace graven::dnn::cuda
