#include "dnn/cpu/simd/depthwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

template <int kWidth, int kStride>
void convolve(const DepthwiseGroup& arguments) {
  constexpr int kInputs = (kDepthwiseCells - 1) * kStride + kWidth;
  const DepthwiseGroup group = arguments;  // A copy, which the stores below cannot alias.
  for_each_vector(group.channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    Vector sums[kDepthwiseCells];
    const Vector bias = group.bias != nullptr ? access.load(group.bias + c) : splat(0);
    GRAVEN_UNROLL
    for (Vector& sum : sums) sum = bias;

    const float* const* inputs = group.inputs;
    const float* filter = group.weights + c * group.weight_stride;
    for (int64_t row = 0; row < group.filter_rows; ++row, inputs += kInputs, filter += kWidth * kLanes) {
      Vector weights[kWidth];
      GRAVEN_UNROLL
      for (int tap = 0; tap < kWidth; ++tap) weights[tap] = hn::LoadU(kFloats, filter + tap * kLanes);
      // Each input is loaded once and goes to every output cell that reads it.
      GRAVEN_UNROLL
      for (int input = 0; input < kInputs; ++input) {
        const Vector x = access.load(inputs[input] + (group.shift + c));
        GRAVEN_UNROLL
        for (int cell = 0; cell < kDepthwiseCells; ++cell) {
          const int tap = input - cell * kStride;
          if (tap >= 0 && tap < kWidth) add_product(sums[cell], x, weights[tap]);
        }
      }
    }

    int64_t offset = c;
    GRAVEN_UNROLL
    for (int cell = 0; cell < kDepthwiseCells; ++cell, offset += group.channels) {
      if (cell >= group.cells) break;
      if (group.addend != nullptr) sums[cell] += access.load(group.addend + offset);
      access.store(clamp(sums[cell], splat(group.low), splat(group.high)), group.out + offset);
    }
  });
}

}  // namespace

DepthwiseFunction find_depthwise_function(int64_t width, int64_t stride) {
  if (width == 1 && stride == 1) return convolve<1, 1>;
  if (width == 3 && stride <= 2) return stride == 1 ? convolve<3, 1> : convolve<3, 2>;
  if (width == 5 && stride <= 2) return stride == 1 ? convolve<5, 1> : convolve<5, 2>;
  return width == 7 && stride == 1 ? convolve<7, 1> : nullptr;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_depthwise_function);

DepthwiseFunction depthwise_function(int64_t width, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(find_depthwise_function)(width, stride);
}

}  // namespace graven::dnn::cpu::simd
#endif
