#include "dnn/cpu/quantized/winograd_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/quantized/winograd_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/quantized/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// Point `index` of the four along one axis.
template <class Pixel>
HWY_INLINE auto input_point(int index, Pixel pixel) {
  return index == 0   ? pixel(0) - pixel(2)
         : index == 1 ? pixel(1) + pixel(2)
         : index == 2 ? pixel(2) - pixel(1)
                      : pixel(1) - pixel(3);
}

template <class Point>
HWY_INLINE Integers output_pixel(int index, Point point) {
  return index == 0 ? point(0) + point(1) + point(2) : point(1) - point(2) - point(3);
}

void transform_input(const uint8_t* const* pixels, int64_t channels, uint8_t flip, int16_t* points,
                     int64_t stride) {
  const hn::CappedTag<int16_t, kTransformedChannels> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  for (int64_t c = 0; c < channels; c += hn::MaxLanes(d)) {
    hn::Vec<decltype(d)> tile[4][4];
    GRAVEN_UNROLL
    for (int i = 0; i < kIntegerPoints; ++i)
      tile[i / 4][i % 4] = hn::PromoteTo(d, hn::Xor(hn::LoadU(bytes, pixels[i] + c), hn::Set(bytes, flip)));
    int16_t* to = points + c;
    GRAVEN_UNROLL
    for (int i = 0; i < kIntegerPoints; ++i) {
      const auto column = [&](int x) GRAVEN_INLINE_LAMBDA {
        return input_point(i / 4, [&](int y) GRAVEN_INLINE_LAMBDA { return tile[y][x]; });
      };
      hn::StoreU(input_point(i % 4, column), d, step(to, stride));
    }
  }
}

void transform_output(const int32_t* points, int64_t stride, int64_t tiles, int64_t width, int32_t* sums,
                      int64_t line_stride) {
  for (int64_t tile = 0; tile < tiles; ++tile, points += width, sums += 2 * width) {
    for (int64_t c = 0; c < width; c += kLanes) {
      Integers halves[4][2];
      const int32_t* from = points + c;
      GRAVEN_UNROLL
      for (auto& half : halves) {
        Integers row[4];
        GRAVEN_UNROLL
        for (Integers& point : row) point = hn::LoadU(kIntegers, step(from, stride));
        GRAVEN_UNROLL
        for (int x = 0; x < 2; ++x)
          half[x] = output_pixel(x, [&](int i) GRAVEN_INLINE_LAMBDA { return row[i]; });
      }
      GRAVEN_UNROLL
      for (int pixel = 0; pixel < 4; ++pixel) {
        const Integers sum =
            output_pixel(pixel / 2, [&](int i) GRAVEN_INLINE_LAMBDA { return halves[i][pixel % 2]; });
        hn::StoreU(hn::ShiftRight<2>(sum), kIntegers, sums + pixel / 2 * line_stride + pixel % 2 * width + c);
      }
    }
  }
}

}  // namespace

const IntegerWinogradKernels* find_integer_winograd_kernels() {
  static const IntegerWinogradKernels kernels{transform_input, transform_output};
  return &kernels;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_integer_winograd_kernels);

const IntegerWinogradKernels& integer_winograd_kernels() {
  return *HWY_DYNAMIC_DISPATCH(find_integer_winograd_kernels)();
}

}  // namespace graven::dnn::cpu::simd
#endif
