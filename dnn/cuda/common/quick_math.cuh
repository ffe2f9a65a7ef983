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

// Hopper's tanh makes this good to 1e-5, with half the work for the special function units.
__device__ __forceinline__ float quick_silu(float x) {
#if __CUDA_ARCH__ == 900
  float tanh;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(x / 2));
  return fmaf(x / 2, tanh, x / 2);
#else
  return x * quick_sigmoid(x);
#endif
}

// (1 + tanh(u)) / 2 is sigmoid(2u), and the first constant is 2 * sqrt(2 / pi).
__device__ __forceinline__ float quick_gelu_tanh(float x) {
  constexpr float kLinear = -1.59576912F * kLog2E, kCubic = 0.044715F * kLinear;
  return x * quick_reciprocal(1 + quick_exp2(x * fmaf(x * x, kCubic, kLinear)));
}

// With erfc from Abramowitz and Stegun, 7.1.26.
__device__ __forceinline__ float quick_gelu(float x) {
  const float t = quick_reciprocal(1 + 0.3275911F * 0.70710678F * fabsf(x));
  const float series =
      t *
      (0.127414796F + t * (-0.142248368F + t * (0.7107068705F + t * (-0.7265760135F + t * 0.5307027145F))));
  const float tail = series * quick_exp2(x * x * (-0.5F * kLog2E));
  return x * (x < 0 ? tail : 1 - tail);
}

}  // namespace graven::dnn::cuda
