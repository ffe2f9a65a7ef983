#include "dnn/cpu/ops/blend_simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/ops/blend_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/ops/maximum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// So many vectors of channels share the loads of the taps. The last ones are moved back into range, so they
// may overlap or be the same.
constexpr int64_t kChains = 4;

template <class T>
struct Chains {
  HWY_INLINE Chains(const Blend<T>& blend, int64_t first, int64_t width) {
    GRAVEN_UNROLL
    for (int64_t i = 0; i < kChains; ++i) {
      const int64_t channel = std::min(first + i * width, blend.channels - width);
      xs[i] = blend.x + channel * blend.x_channel_stride;
      outs[i] = blend.out + channel * blend.out_channel_stride;
    }
  }

  template <class D>
  HWY_INLINE void blend(D d, bool takes_maximum, const Point<T>& point, int64_t out_offset) const {
    hn::Vec<D> results[kChains];
    GRAVEN_UNROLL
    for (auto& result : results) result = hn::Set(d, point.initial);
    const auto take_in = [&](auto combine) GRAVEN_INLINE_LAMBDA {
      for (const Tap<T>* tap = point.begin; tap != point.end; ++tap) {
        const auto weight = hn::Set(d, tap->weight);
        GRAVEN_UNROLL
        for (int64_t i = 0; i < kChains; ++i)
          results[i] = combine(hn::LoadU(d, xs[i] + tap->offset), weight, results[i]);
      }
    };
    if (takes_maximum) [[unlikely]] {
      take_in([d](auto x, auto weight, auto most)
                  GRAVEN_INLINE_LAMBDA { return maximum_in(d, most, x * weight); });
    } else {
      take_in([](auto x, auto weight, auto sum) GRAVEN_INLINE_LAMBDA { return hn::MulAdd(x, weight, sum); });
    }
    GRAVEN_UNROLL
    for (int64_t i = 0; i < kChains; ++i) hn::StoreU(results[i], d, outs[i] + out_offset);
  }

  const T* xs[kChains];
  T* outs[kChains];
};

// Both loops follow memory: along the channels of a point if they are neighbours, else along a few planes.
template <class T>
void blend_points(const Blend<T>& arguments) {
  const Blend<T> blend = arguments;
  const int64_t points = std::ssize(blend.points);
  if (kLanesOf<T> > 1 && blend.x_channel_stride == 1 && blend.out_channel_stride == 1 &&
      blend.channels >= kLanesOf<T>) {
    Blend<T> dense = blend;
    dense.x_channel_stride = dense.out_channel_stride = 1;
    for (int64_t point = 0; point < points; ++point) {
      for (int64_t first = 0; first < blend.channels; first += kChains * kLanesOf<T>) {
        Chains(dense, first, kLanesOf<T>)
            .blend(kTag<T>, blend.takes_maximum, blend.points[point], point * blend.out_point_stride);
      }
    }
    return;
  }
  for (int64_t first = 0; first < blend.channels; first += kChains) {
    const Chains planes(blend, first, 1);
    for (int64_t point = 0; point < points; ++point) {
      planes.blend(hn::CappedTag<T, 1>(), blend.takes_maximum, blend.points[point],
                   point * blend.out_point_stride);
    }
  }
}

}  // namespace

BlendFunction<float> find_float_blend() {
  return blend_points<float>;
}

BlendFunction<double> find_double_blend() {
  return blend_points<double>;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_float_blend);
HWY_EXPORT(find_double_blend);

template <>
BlendFunction<float> blend_function() {
  return HWY_DYNAMIC_DISPATCH(find_float_blend)();
}

template <>
BlendFunction<double> blend_function() {
  return HWY_DYNAMIC_DISPATCH(find_double_blend)();
}

}  // namespace graven::dnn::cpu::simd
#endif
