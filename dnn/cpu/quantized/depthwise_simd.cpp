#include "dnn/cpu/quantized/depthwise_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/quantized/depthwise_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/quantized/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// Highway's conversion spends three more instructions on overflow, which cannot happen here.
HWY_INLINE Integers whole_numbers(Vector x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  Integers result;
  asm("vcvtps2dq %1, %0" : "=v"(result.raw) : "v"(x.raw));
  return result;
#else
  return hn::ConvertTo(kIntegers, x);
#endif
}

template <int kWidth, int kStride>
HWY_INLINE void sum_pixels(const DepthwiseLines& task, const uint8_t* x, const float* weights, int32_t* out) {
  Vector sums[kBytePixels];
  GRAVEN_UNROLL
  for (Vector& sum : sums) sum = splat(0);
  for (int64_t run = 0; run < task.run_count; ++run) {
    Vector taps[kWidth];
    GRAVEN_UNROLL
    for (Vector& tap : taps) tap = hn::LoadU(kFloats, step(weights, kSumColumns));
    const uint8_t* next = x + task.runs[run];
    GRAVEN_UNROLL
    for (int input = 0; input < (kBytePixels - 1) * kStride + kWidth; ++input) {
      const Vector value = hn::ConvertTo(kFloats, load_bytes(Whole{}, step(next, task.input_step)));
      GRAVEN_UNROLL
      for (int tap = input % kStride; tap < kWidth; tap += kStride) {
        const int pixel = (input - tap) / kStride;
        if (pixel >= 0 && pixel < kBytePixels) add_product(sums[pixel], value, taps[tap]);
      }
    }
  }
  GRAVEN_UNROLL
  for (int pixel = 0; pixel < kBytePixels; ++pixel)
    hn::StoreU(whole_numbers(sums[pixel]), kIntegers, out + pixel * kSumColumns);
}

template <int kWidth, int kStride>
void sum_lines(const DepthwiseLines& arguments) {
  const DepthwiseLines task = arguments;
  for (int64_t line = 0; line < task.lines; ++line) {
    for (int64_t pixel = 0; pixel < task.width; pixel += kBytePixels) {
      const uint8_t* x = task.x + line * task.line_step + pixel * kStride * task.input_step;
      int32_t* out = task.sums + (line * task.width + pixel) * kSumColumns;
      for (int64_t c = 0; c < task.channels; c += kLanes)
        sum_pixels<kWidth, kStride>(task, x + c, task.weights + c, out + c);
    }
  }
}

}  // namespace

DepthwiseSums find_depthwise_sums(int64_t width, int64_t stride) {
  if (stride == 1 && width == 1) return sum_lines<1, 1>;
  if (stride == 1 && width == 7) return sum_lines<7, 1>;
  if (stride > 2 || (width != 3 && width != 5)) return nullptr;
  static constexpr DepthwiseSums kFunctions[2][2] = {{sum_lines<3, 1>, sum_lines<3, 2>},
                                                     {sum_lines<5, 1>, sum_lines<5, 2>}};
  return kFunctions[width / 5][stride - 1];
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_depthwise_sums);

DepthwiseSums depthwise_sums(int64_t width, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(find_depthwise_sums)(width, stride);
}

}  // namespace graven::dnn::cpu::simd
#endif
