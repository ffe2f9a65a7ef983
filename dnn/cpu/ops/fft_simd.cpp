#include "dnn/cpu/ops/fft_lines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/ops/fft_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// The steps are shared with scalar code, so they take a vector type that has the operators of a number.
constexpr int kBytes = std::max<int>(kLanes, 4) * sizeof(float);
using FloatLines [[gnu::vector_size(kBytes)]] = float;
using DoubleLines [[gnu::vector_size(kBytes)]] = double;

// Only what is inlined here is compiled for this target.
template <class Real, class Lanes>
[[gnu::flatten]] void transform(const FftCall<Real, float>& call, int64_t first_line, void* buffers) {
  FftLines<Real, float, Lanes>(call, first_line).transform(buffers);
}

}  // namespace

FftKernel<float, float> find_fft_kernel() {
  return {kBytes / sizeof(float), transform<float, FloatLines>};
}

FftKernel<double, float> find_wide_fft_kernel() {
  return {kBytes / sizeof(double), transform<double, DoubleLines>};
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_fft_kernel);
HWY_EXPORT(find_wide_fft_kernel);

FftKernel<float, float> fft_kernel(float /*real*/) {
  return HWY_DYNAMIC_DISPATCH(find_fft_kernel)();
}

FftKernel<double, float> fft_kernel(double /*real*/) {
  return HWY_DYNAMIC_DISPATCH(find_wide_fft_kernel)();
}

}  // namespace graven::dnn::cpu::simd
#endif
