#include "dnn/cpu/simd/depthwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// How a vector of output channels gets one input channel of its groups.
struct OwnChannel {
  static HWY_INLINE int64_t members(const DepthwiseGroup& /*group*/) { return 1; }
  HWY_INLINE OwnChannel(int64_t /*size*/, int64_t vector, int64_t /*member*/) : first(vector) {}
  template <class Access>
  HWY_INLINE Vector read(const float* from, Access access) const {
    return access.load(from);
  }

  int64_t first;
};

// The vector lies within one group.
struct SharedChannel {
  static HWY_INLINE int64_t members(const DepthwiseGroup& group) { return group.group_channels; }
  HWY_INLINE SharedChannel(int64_t size, int64_t vector, int64_t member) : first((vector & -size) + member) {}
  template <class Access>
  HWY_INLINE Vector read(const float* from, Access /*access*/) const {
    return splat(*from);
  }

  int64_t first;
};

// The vector holds several whole groups.
struct ShuffledChannel {
  static HWY_INLINE int64_t members(const DepthwiseGroup& group) { return group.group_channels; }
  HWY_INLINE ShuffledChannel(int64_t size, int64_t vector, int64_t member)
      : first(vector),
        lanes(hn::And(hn::Iota(kIndices, 0), hn::Set(kIndices, static_cast<int32_t>(-size))) +
              hn::Set(kIndices, static_cast<int32_t>(member))) {}
  template <class Access>
  HWY_INLINE Vector read(const float* from, Access access) const {
#if HWY_TARGET == HWY_AVX2
    // No group crosses the middle, and a shuffle that could would take twice as long.
    return Vector{_mm256_permutevar_ps(access.load(from).raw, lanes.raw)};
#else
    return hn::TableLookupLanes(access.load(from), hn::IndicesFromVec(kFloats, lanes));
#endif
  }

  static constexpr hn::RebindToSigned<Floats> kIndices{};
  int64_t first;
  hn::Vec<hn::RebindToSigned<Floats>> lanes;
};

template <int kWidth, int kStride, class Channel>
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
    for (int64_t row = 0; row < group.filter_rows; ++row, inputs += kInputs) {
      for (int64_t member = 0; member < Channel::members(group); ++member, filter += kWidth * kLanes) {
        const Channel channel(group.group_channels, c, member);
        Vector weights[kWidth];
        GRAVEN_UNROLL
        for (int tap = 0; tap < kWidth; ++tap) weights[tap] = hn::LoadU(kFloats, filter + tap * kLanes);
        // Each input is loaded once and goes to every output cell that reads it.
        GRAVEN_UNROLL
        for (int input = 0; input < kInputs; ++input) {
          const Vector x = channel.read(inputs[input] + (group.shift + channel.first), access);
          GRAVEN_UNROLL
          for (int cell = 0; cell < kDepthwiseCells; ++cell) {
            const int tap = input - cell * kStride;
            if (tap >= 0 && tap < kWidth) add_product(sums[cell], x, weights[tap]);
          }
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

template <class Channel>
DepthwiseFunction for_small_window(int64_t width, int64_t stride) {
  if (width == 1 && stride == 1) return convolve<1, 1, Channel>;
  if (width != 3 || stride > 2) return nullptr;
  return stride == 1 ? convolve<3, 1, Channel> : convolve<3, 2, Channel>;
}

}  // namespace

DepthwiseFunction find_depthwise_function(int64_t width, int64_t stride, int64_t group_channels) {
  if (group_channels > 1) {
    return group_channels < kLanes ? for_small_window<ShuffledChannel>(width, stride)
                                   : for_small_window<SharedChannel>(width, stride);
  }
  if (width == 5 && stride <= 2) return stride == 1 ? convolve<5, 1, OwnChannel> : convolve<5, 2, OwnChannel>;
  return width == 7 && stride == 1 ? convolve<7, 1, OwnChannel> : for_small_window<OwnChannel>(width, stride);
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_depthwise_function);

DepthwiseFunction depthwise_function(int64_t width, int64_t stride, int64_t group_channels) {
  return HWY_DYNAMIC_DISPATCH(find_depthwise_function)(width, stride, group_channels);
}

}  // namespace graven::dnn::cpu::simd
#endif
