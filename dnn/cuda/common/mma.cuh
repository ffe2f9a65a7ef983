#pragma once

#include "dnn/cuda/common/values.cuh"

// The matrix instructions of one warp. Of an 8x8 matrix of halves, a lane holds two neighbouring columns of
// row lane / 4. Of a 16x8 accumulator it holds those, then the same of the row 8 below.
namespace graven::dnn::cuda {

using Fragment = Vector<uint32_t, 4>;  // Four 8x8 matrices.

template <bool kTransposed>
__device__ __forceinline__ Fragment load_matrices(uint32_t address) {
  Fragment f;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(address)
                 : "memory");
  }
  return f;
}

// The square of 16x16 sums from `sums` on, times a factor for each of the lane's two rows, as an operand.
__device__ __forceinline__ Fragment narrow_square(const float* sums) {
  return generate<4>([&](int i) {
    const __half2 pair = __floats2half2_rn(sums[2 * i], sums[2 * i + 1]);
    return reinterpret_cast<const uint32_t&>(pair);
  });
}

// Needs compute capability 9.0.
__device__ __forceinline__ void store_matrices(uint32_t address, const Fragment& f) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(f[0]),
               "r"(f[1]), "r"(f[2]), "r"(f[3])
               : "memory");
}

// Adds to four sums.
__device__ __forceinline__ void multiply(float* sums, const Fragment& a, uint32_t b_low, uint32_t b_high) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, "
      "%1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
}

}  // namespace graven::dnn::cuda
