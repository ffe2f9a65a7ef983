#pragma once

// NVRTC compiles this too, so it includes nothing.
namespace graven::dnn::cuda {

// NaN passes through.
__device__ __forceinline__ float clip(float x, float low, float high) {
  asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+f"(x) : "f"(low), "f"(high));
  return x;
}

// The quick forms are good to about 1e-6, which a float16 result cannot show.
__device__ __forceinline__ float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline constexpr float kLog2E = 1.44269504F;

__device__ __forceinline__ float quick_sigmoid(float x) {
  return quick_reciprocal(1 + quick_exp2(x * -kLog2E));
}

// x * sigmoid(2u). Hopper's tanh makes it good to 1e-5, with half the work for the special function units.
__device__ __forceinline__ float gated_by_tanh(float x, float u) {
#if __CUDA_ARCH__ == 900
  asm("tanh.approx.f32 %0, %0;" : "+f"(u));
  return fmaf(x / 2, u, x / 2);
#else
  return x * quick_reciprocal(1 + quick_exp2(u * (-2 * kLog2E)));
#endif
}

__device__ __forceinline__ float quick_silu(float x) {
  return gated_by_tanh(x, x / 2);
}

// The first constant is sqrt(2 / pi).
__device__ __forceinline__ float quick_gelu_tanh(float x) {
  constexpr float kLinear = 0.79788456F, kCubic = 0.044715F * kLinear;
  return gated_by_tanh(x, x * fmaf(x * x, kCubic, kLinear));
}

// The polynomial is a minimax fit to log2 of the normal distribution's tail, weighted by the result's error.
__device__ __forceinline__ float quick_gelu(float x) {
  const float a = fabsf(x);
  const float tail = quick_exp2(
      -1 + a * (-1.15103F +
                a * (-0.459585506F + a * (-0.0520518045F + a * (0.00710879354F + a * -0.000467137245F)))));
  return x * (x < 0 ? tail : 1 - tail);
}

}  // namespace graven::dnn::cuda
