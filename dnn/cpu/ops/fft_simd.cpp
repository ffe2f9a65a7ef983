#include "dnn/cpu/ops/fft_lines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/ops/fft_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// The steps are shared with scalar code, so they take a vector type that has the operators of a number.
constexpr int kLines = std::max<int>(kLanes, 4);
using Lanes [[gnu::vector_size(kLines * sizeof(float))]] = float;

// Only what is inlined here is compiled for this target.
[[gnu::flatten]] void transform(const FftCall<float>& call, int64_t first_line, void* buffers) {
  FftLines<float, Lanes>(call, first_line).transform(buffers);
}

}  // namespace

FftKernel<float> find_fft_kernel() {
  return {kLines, transform};
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_fft_kernel);

FftKernel<float> fft_kernel() {
  return HWY_DYNAMIC_DISPATCH(find_fft_kernel)();
}

}  // namespace graven::dnn::cpu::simd
#endif
