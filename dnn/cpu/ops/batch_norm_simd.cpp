#include "dnn/cpu/ops/batch_norm_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/ops/batch_norm_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Access>
HWY_INLINE Vector centre_of(const CentredPixels& pixels, int64_t channel, Access access) {
  return pixels.centre != nullptr ? access.load(pixels.centre + channel) : splat(0);
}

void add_products(const CentredPixels& a, const CentredPixels& b, int64_t pixels, int64_t channels,
                  float* sums) {
  for_each_vector(channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector a_centre = centre_of(a, c, access);
    const Vector b_centre = centre_of(b, c, access);
    Vector chains[2] = {splat(0), splat(0)};
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const Vector sum = hn::MulAdd(access.load(a.first + pixel * a.stride + c) - a_centre,
                                    access.load(b.first + pixel * b.stride + c) - b_centre, chains[0]);
      chains[0] = chains[1];
      chains[1] = sum;
    }
    access.store(access.load(sums + c) + (chains[0] + chains[1]), sums + c);
  });
}

void combine(const CentredPixels& a, const float* a_scale, const float* b, const float* b_scale,
             const float* shift, int64_t pixels, int64_t channels, float* out) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for_each_vector(channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
      const Vector centred = access.load(a.first + pixel * a.stride + c) - centre_of(a, c, access);
      Vector result = hn::MulAdd(centred, access.load(a_scale + c), access.load(shift + c));
      if (b != nullptr)
        result = hn::MulAdd(access.load(b + pixel * channels + c), access.load(b_scale + c), result);
      access.store(result, out + pixel * channels + c);
    });
  }
}

}  // namespace

const ChannelKernels* find_channel_kernels() {
  static constexpr ChannelKernels kKernels{add_products, combine};
  return &kKernels;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_channel_kernels);

const ChannelKernels& channel_kernels() {
  return *HWY_DYNAMIC_DISPATCH(find_channel_kernels)();
}

}  // namespace graven::dnn::cpu::simd
#endif
