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

// The square of 16x16 sums from `sums` on, as an operand.
template <class T = __half>
__device__ __forceinline__ Fragment narrow_square(const float* sums) {
  return generate<4>([&](int i) { return narrow_pair<T>(sums[2 * i], sums[2 * i + 1]); });
}

// Needs compute capability 9.0.
__device__ __forceinline__ void store_matrices(uint32_t address, const Fragment& f) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(f[0]),
               "r"(f[1]), "r"(f[2]), "r"(f[3])
               : "memory");
}

// Adds to four sums. Of a float, the tensor cores read only the first 19 bits, which are its TF32.
template <class T = __half>
__device__ __forceinline__ void multiply(float* sums, const Fragment& a, uint32_t b_low, uint32_t b_high) {
#define GRAVEN_MMA(shape, type)                                         \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type           \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (std::is_same_v<T, __half>) {
    GRAVEN_MMA("m16n8k16", "f16");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    GRAVEN_MMA("m16n8k16", "bf16");
  } else {
    GRAVEN_MMA("m16n8k8", "tf32");
  }
#undef GRAVEN_MMA
}

// Each float32 as the sum of two TF32 numbers. Three products of those lose only its last bit or two. Of a
// value that is not finite, `high` is that value and `low` is NaN.
template <int N>
struct SplitFloats {
  Vector<uint32_t, N> high, low;

  SplitFloats() = default;
  __device__ explicit SplitFloats(const Vector<uint32_t, N>& bits) {
    // The factor adds about half of the last bit that is kept, and cannot overflow as a rounding would.
    constexpr uint32_t kTf32Bits = ~0U << 13;
    constexpr float kRounding = 1 + 0x3p-13F;
    high = generate<N>(
        [&](int i) { return __float_as_uint(__fmul_rz(__uint_as_float(bits[i]), kRounding)) & kTf32Bits; });
    low = generate<N>(
        [&](int i) { return __float_as_uint(__uint_as_float(bits[i]) - __uint_as_float(high[i])); });
  }
};

// Tensor cores round their sums towards zero, which would add up. So they start from zero each time.
template <class T>
__device__ __forceinline__ void multiply(float* sums, const SplitFloats<4>& a, uint32_t b_low,
                                         uint32_t b_high) {
  const SplitFloats<2> b({b_low, b_high});
  float products[4] = {};
  multiply<T>(products, a.low, b.high[0], b.high[1]);
  multiply<T>(products, a.high, b.low[0], b.low[1]);
  multiply<T>(products, a.high, b.high[0], b.high[1]);
  GRAVEN_UNROLL
  for (int i = 0; i < 4; ++i) sums[i] += products[i];
}

// The left operand of `multiply`, for elements of type T.
template <class T>
using LeftOperand = std::conditional_t<std::is_same_v<T, float>, SplitFloats<4>, Fragment>;

}  // namespace graven::dnn::cuda
