#pragma once

#include "dnn/cuda/common/mma.cuh"
#include "dnn/cuda/common/shared_memory.cuh"

// Hopper's warpgroup matrix instructions. Four warps multiply a tile of 64 rows by one of 32 to
// 128 rows; both lie in shared memory, in rows of 64 16-bit floats whose 16-byte chunks are swizzled.
namespace graven::dnn::cuda {

// The address, the distance between groups of 8 rows, and the kind of swizzle.
__device__ __forceinline__ uint64_t tile_descriptor(uint32_t address) {
  return (address & 0x3ffff) >> 4 | uint64_t{1} << 16 | uint64_t{kSwizzleRows * kRowBytes >> 4} << 32 |
         uint64_t{1} << 62;
}

#define GRAVEN_SUMS(i)                                                                       \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), \
      "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])

// The instruction for operands of type T, with the text before and after it.
#define GRAVEN_WGMMA(before, shape, after, ...)                                                       \
  if constexpr (std::is_same_v<T, __half>) {                                                          \
    asm volatile(before "wgmma.mma_async.sync.aligned." shape ".f32.f16.f16 " after : __VA_ARGS__);   \
  } else {                                                                                            \
    asm volatile(before "wgmma.mma_async.sync.aligned." shape ".f32.bf16.bf16 " after : __VA_ARGS__); \
  }

// Each takes 16 steps of depth.
template <class T>
__device__ __forceinline__ void multiply_tiles(float (&sums)[16], uint64_t a, uint64_t b) {
  GRAVEN_WGMMA(
      "", "m64n32k16",
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, 1, 1, 1, 0, 0;",
      GRAVEN_SUMS(0), GRAVEN_SUMS(8) : "l"(a), "l"(b))
}

template <class T>
__device__ __forceinline__ void multiply_tiles(float (&sums)[32], uint64_t a, uint64_t b) {
  GRAVEN_WGMMA(
      "", "m64n64k16",
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, 0, 0;",
      GRAVEN_SUMS(0), GRAVEN_SUMS(8), GRAVEN_SUMS(16), GRAVEN_SUMS(24) : "l"(a), "l"(b))
}

template <class T>
__device__ __forceinline__ void multiply_tiles(float (&sums)[64], uint64_t a, uint64_t b) {
  GRAVEN_WGMMA(
      "", "m64n128k16",
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
      "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "
      "%59, %60, %61, %62, %63}, %64, %65, 1, 1, 1, 0, 0;",
      GRAVEN_SUMS(0), GRAVEN_SUMS(8), GRAVEN_SUMS(16), GRAVEN_SUMS(24), GRAVEN_SUMS(32), GRAVEN_SUMS(40),
      GRAVEN_SUMS(48), GRAVEN_SUMS(56) : "l"(a), "l"(b))
}

// The same with each warp's 16 rows of `a` in registers. If kTransposed, the rows of `b` are the steps of
// depth.
template <class T, int kColumns, bool kTransposed = false>
__device__ __forceinline__ void multiply_tiles(float* sums, const Fragment& a, uint64_t b, bool adds = true) {
#define GRAVEN_OPERANDS \
  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kTransposed}), "r"(int{adds})
  if constexpr (kColumns == 16) {
    GRAVEN_WGMMA("{ .reg .pred p; setp.ne.b32 p, %14, 0; ", "m64n16k16",
                 "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, %12, p, 1, 1, %13; }",
                 GRAVEN_SUMS(0) : GRAVEN_OPERANDS)
  } else if constexpr (kColumns == 64) {
    GRAVEN_WGMMA(
        "{ .reg .pred p; setp.ne.b32 p, %38, 0; ", "m64n64k16",
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
        "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, p, 1, 1, %37; }",
        GRAVEN_SUMS(0), GRAVEN_SUMS(8), GRAVEN_SUMS(16), GRAVEN_SUMS(24) : GRAVEN_OPERANDS)
  } else {
    static_assert(kColumns > 16 && !kTransposed);
    multiply_tiles<T, kColumns / 2>(sums, a, b, adds);
    multiply_tiles<T, kColumns / 2>(sums + kColumns / 4, a, b + kColumns / 2 * kRowBytes / 16, adds);
  }
#undef GRAVEN_OPERANDS
}

#undef GRAVEN_WGMMA
#undef GRAVEN_SUMS

// Starts the products that issue() lists. They own their sums and fragments until they have been awaited.
template <class Issue>
__device__ __forceinline__ void start_products(Issue issue) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  issue();
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Starts adding the products of 64 steps of depth, for each of the tiles that follow each other from `a` on.
template <class T, int kTiles, int N>
__device__ __forceinline__ void start_products(float (&sums)[kTiles][N], uint32_t a, uint32_t b) {
  const uint64_t rows = tile_descriptor(a), columns = tile_descriptor(b);
  start_products([&] {
#pragma unroll
    for (int chunk = 0; chunk < kRowBytes / 16; chunk += 2) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        multiply_tiles<T>(sums[tile], rows + tile * 64 * kRowBytes / 16 + chunk, columns + chunk);
    }
  });
}

// Waits for all but the latest kPending starts.
template <int kPending>
__device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler moves no use of a sum across this, into the time when the tensor cores own it.
template <int N>
__device__ __forceinline__ void pin(float (&sums)[N]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

template <int kTiles, int N>
__device__ __forceinline__ void pin(float (&sums)[kTiles][N]) {
#pragma unroll
  for (auto& tile : sums) pin(tile);
}

template <int N>
__device__ __forceinline__ void pin(Vector<Fragment, N>& fragments) {
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) asm volatile("" : "+r"(fragments[i / 4][i % 4])::"memory");
}

}  // namespace graven::dnn::cuda
