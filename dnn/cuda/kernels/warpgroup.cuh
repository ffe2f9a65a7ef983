#pragma once

#include <cstdint>

// Hopper's warpgroup matrix instructions. Four warps multiply a tile of 64 rows by one of 32 to
// 128 rows; both lie in shared memory, in rows of 64 halves whose 16-byte chunks are swizzled.
namespace graven::dnn::cuda {

inline constexpr int kRowBytes = 128, kSwizzleRows = 8;

// The address, the distance between groups of 8 rows, and the kind of swizzle.
__device__ __forceinline__ uint64_t tile_descriptor(uint32_t address) {
  return (address & 0x3ffff) >> 4 | uint64_t{1} << 16 | uint64_t{kSwizzleRows * kRowBytes >> 4} << 32 |
         uint64_t{1} << 62;
}

#define GRAVEN_SUMS(i)                                                                       \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), \
      "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])

// Each takes 16 steps of depth.
__device__ __forceinline__ void multiply_tiles(float (&sums)[16], uint64_t a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, 1, 1, 1, 0, 0;"
      : GRAVEN_SUMS(0), GRAVEN_SUMS(8)
      : "l"(a), "l"(b));
}

__device__ __forceinline__ void multiply_tiles(float (&sums)[32], uint64_t a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, 0, 0;"
      : GRAVEN_SUMS(0), GRAVEN_SUMS(8), GRAVEN_SUMS(16), GRAVEN_SUMS(24)
      : "l"(a), "l"(b));
}

__device__ __forceinline__ void multiply_tiles(float (&sums)[64], uint64_t a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
      "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "
      "%59, %60, %61, %62, %63}, %64, %65, 1, 1, 1, 0, 0;"
      : GRAVEN_SUMS(0), GRAVEN_SUMS(8), GRAVEN_SUMS(16), GRAVEN_SUMS(24), GRAVEN_SUMS(32), GRAVEN_SUMS(40),
        GRAVEN_SUMS(48), GRAVEN_SUMS(56)
      : "l"(a), "l"(b));
}

#undef GRAVEN_SUMS

// Starts adding the products of 64 steps of depth, for each of the tiles that follow each other from `a` on.
template <int kTiles, int N>
__device__ __forceinline__ void start_products(float (&sums)[kTiles][N], uint32_t a, uint32_t b) {
  const uint64_t rows = tile_descriptor(a), columns = tile_descriptor(b);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int chunk = 0; chunk < kRowBytes / 16; chunk += 2) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile)
      multiply_tiles(sums[tile], rows + tile * 64 * kRowBytes / 16 + chunk, columns + chunk);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest kPending starts.
template <int kPending>
__device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler moves no use of a sum across this, into the time when the tensor cores own it.
template <int kTiles, int N>
__device__ __forceinline__ void pin(float (&sums)[kTiles][N]) {
#pragma unroll
  for (int i = 0; i < kTiles * N; ++i) asm volatile("" : "+f"(sums[i / N][i % N])::"memory");
}

}  // namespace graven::dnn::cuda
