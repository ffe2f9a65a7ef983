#pragma once

#include "dnn/cuda/common/mma.cuh"
#include "dnn/cuda/common/tma.cuh"
#include "dnn/cuda/common/wgmma.cuh"

// Four warps add the products of one step: kDown tiles of 64 rows of bytes times kAcross tiles of 64 columns
// of int8, swizzled in shared memory. Both kinds of instruction leave the sums of a tile with the same
// threads.
namespace graven::dnn::cuda {

inline constexpr int kTileBytes = 64 * kRowBytes;

#define GRAVEN_SUMS(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])

#define GRAVEN_WARP_PRODUCT(type)                              \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type            \
      ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
      "{%0, %1, %2, %3};"                                      \
      : GRAVEN_SUMS(0)                                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))

template <bool kSigned>
__device__ __forceinline__ void multiply_bytes(int* sums, const Fragment& a, uint32_t b_low,
                                               uint32_t b_high) {
  if constexpr (kSigned) {
    GRAVEN_WARP_PRODUCT("s8");
  } else {
    GRAVEN_WARP_PRODUCT("u8");
  }
}

#define GRAVEN_WARPGROUP_PRODUCT(type)                                                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k32.s32." type                                           \
               ".s8 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
               "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1;"             \
               : GRAVEN_SUMS(0), GRAVEN_SUMS(4), GRAVEN_SUMS(8), GRAVEN_SUMS(12), GRAVEN_SUMS(16),          \
                 GRAVEN_SUMS(20), GRAVEN_SUMS(24), GRAVEN_SUMS(28)                                          \
               : "l"(a), "l"(b))

template <bool kSigned>
__device__ __forceinline__ void multiply_bytes(int (&sums)[32], uint64_t a, uint64_t b) {
  if constexpr (kSigned) {
    GRAVEN_WARPGROUP_PRODUCT("s8");
  } else {
    GRAVEN_WARPGROUP_PRODUCT("u8");
  }
}

#undef GRAVEN_SUMS
#undef GRAVEN_WARP_PRODUCT
#undef GRAVEN_WARPGROUP_PRODUCT

// On any GPU since Ampere.
struct ByWarps {
  __device__ static void publish() {}

  template <bool kSigned, int kDown, int kAcross, class Meanwhile>
  __device__ static void multiply(int (&sums)[kDown][kAcross][32], uint32_t a, uint32_t b,
                                  Meanwhile meanwhile) {
    meanwhile();
    const int lane = threadIdx.x % 32;
    const auto address = [&](int row, int chunk) {
      return row * kRowBytes + (chunk ^ lane % 8) * kVectorBytes;
    };
    GRAVEN_UNROLL
    for (int chunk = 0; chunk < kRowBytes / kVectorBytes; chunk += 2) {
      const auto rows = generate<kDown>([&](int down) {
        return load_matrices<false>(a + down * kTileBytes +
                                    address(threadIdx.x / 32 * 16 + lane % 16, chunk + lane / 16));
      });
      GRAVEN_UNROLL
      for (int pair = 0; pair < 4 * kAcross; ++pair) {
        const Fragment columns =
            load_matrices<false>(b + address(pair * 16 + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
        GRAVEN_UNROLL
        for (int i = 0; i < 2 * kDown; ++i)
          multiply_bytes<kSigned>(sums[i / 2][pair / 4] + pair % 4 * 8 + i % 2 * 4, rows[i / 2],
                                  columns[i % 2 * 2], columns[i % 2 * 2 + 1]);
      }
    }
  }
};

// On Hopper.
struct ByWarpgroup {
  __device__ static void publish() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    publish_to_copies();
#endif
  }

  template <bool kSigned, int kDown, int kAcross, class Meanwhile>
  __device__ static void multiply(int (&sums)[kDown][kAcross][32], uint32_t a, uint32_t b,
                                  Meanwhile meanwhile) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const auto pin_sums = [&] {
      GRAVEN_UNROLL
      for (int i = 0; i < kDown * kAcross * 32; ++i)
        asm volatile("" : "+r"(sums[i / 32 / kAcross][i / 32 % kAcross][i % 32])::"memory");
    };
    const uint64_t rows = tile_descriptor(a), columns = tile_descriptor(b);
    pin_sums();
    start_products([&] {
      GRAVEN_UNROLL
      for (int chunk = 0; chunk < kRowBytes / kVectorBytes; chunk += 2) {
        GRAVEN_UNROLL
        for (int i = 0; i < kDown * kAcross; ++i) {
          multiply_bytes<kSigned>(sums[i / kAcross][i % kAcross],
                                  rows + i / kAcross * kTileBytes / kVectorBytes + chunk,
                                  columns + i % kAcross * kTileBytes / kVectorBytes + chunk);
        }
      }
    });
    meanwhile();
    await_products<0>();
    pin_sums();
#endif
  }
};

}  // namespace graven::dnn::cuda
