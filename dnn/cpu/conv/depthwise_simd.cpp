#include "dnn/cpu/conv/depthwise_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/conv/depthwise_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// How a vector of output channels gets one input channel of its groups.
struct OwnChannel {
  static HWY_INLINE int64_t members(const DepthwiseTile& /*tile*/) { return 1; }
  HWY_INLINE OwnChannel(int64_t /*size*/, int64_t vector, int64_t /*member*/) : first(vector) {}
  template <class Access>
  HWY_INLINE Vector read(const float* from, Access access) const {
    return access.load(from);
  }

  int64_t first;
};

// The vector lies within one group.
struct SharedChannel {
  static HWY_INLINE int64_t members(const DepthwiseTile& tile) { return tile.group_channels; }
  HWY_INLINE SharedChannel(int64_t size, int64_t vector, int64_t member) : first((vector & -size) + member) {}
  template <class Access>
  HWY_INLINE Vector read(const float* from, Access /*access*/) const {
    return splat(*from);
  }

  int64_t first;
};

// The vector holds several whole groups.
struct ShuffledChannel {
  static HWY_INLINE int64_t members(const DepthwiseTile& tile) { return tile.group_channels; }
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

using Sums = Vector[kDepthwisePixels];

// Each input is loaded once and goes to every output pixel that reads it.
template <int kWidth, int kStride, bool kHasPadding, class Read>
HWY_INLINE void add_piece(Sums& sums, const float* filter, const float* pixel, int64_t pixel_stride,
                          uint32_t present, Read read) {
  Vector weights[kWidth];
  GRAVEN_UNROLL
  for (int tap = 0; tap < kWidth; ++tap) weights[tap] = hn::LoadU(kFloats, filter + tap * kLanes);
  GRAVEN_UNROLL
  for (int input = 0; input < (kDepthwisePixels - 1) * kStride + kWidth; ++input) {
    const float* from = step(pixel, pixel_stride);
    if (kHasPadding && (present & (1U << input)) == 0) [[unlikely]]
      continue;
    const Vector x = read(from);
    GRAVEN_UNROLL
    for (int i = 0; i < kDepthwisePixels; ++i) {
      const int tap = input - i * kStride;
      if (tap >= 0 && tap < kWidth) add_product(sums[i], x, weights[tap]);
    }
  }
}

template <class Access>
HWY_INLINE void store_line(const DepthwiseTile& tile, Sums& sums, int64_t offset, Access access) {
  const auto for_each_pixel = [&](auto* first, auto visit) GRAVEN_INLINE_LAMBDA {
    GRAVEN_UNROLL
    for (int i = 0; i < kDepthwisePixels; ++i) {
      if (i >= tile.pixels) break;
      visit(sums[i], step(first, tile.out_pixel_stride));
    }
  };
  if (tile.addend != nullptr) {
    for_each_pixel(tile.addend + offset,
                   [&](Vector& sum, const float* from) GRAVEN_INLINE_LAMBDA { sum += access.load(from); });
  }
  clamp_all(sums, tile.low, tile.high);
  for_each_pixel(tile.out + offset,
                 [&](Vector sum, float* to) GRAVEN_INLINE_LAMBDA { access.store(sum, to); });
}

template <int kWidth, int kStride, class Channel, bool kHasPadding>
void convolve_tile(const DepthwiseTile& arguments) {
  const DepthwiseTile tile = arguments;  // A copy, which the stores below cannot alias.
  const int64_t pieces = kWidth == 1 ? tile.piece_count : 1;
  const DepthwiseTile::Piece first_piece = tile.pieces[0];
  for_each_vector(tile.channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector bias = tile.bias != nullptr ? access.load(tile.bias + c) : splat(0);
    for (int64_t y = 0; y < tile.line_count; ++y) {
      const DepthwiseTile::Line line = tile.lines[y];
      Sums sums;
      GRAVEN_UNROLL
      for (Vector& sum : sums) sum = bias;
      const float* filter = tile.weights + c * tile.weight_stride +
                            line.first_row * pieces * Channel::members(tile) * kWidth * kLanes;
      for (int64_t row = 0; row < line.rows; ++row) {
        for (int64_t index = 0; index < pieces; ++index) {
          const DepthwiseTile::Piece piece = kWidth == 1 ? tile.pieces[index] : first_piece;
          for (int64_t member = 0; member < Channel::members(tile); ++member) {
            const Channel channel(tile.group_channels, c, member);
            add_piece<kWidth, kStride, kHasPadding>(
                sums, step(filter, kWidth * kLanes), line.inputs[row] + (piece.offset + channel.first),
                tile.pixel_stride, piece.present,
                [&](const float* from) GRAVEN_INLINE_LAMBDA { return channel.read(from, access); });
          }
        }
      }
      store_line(tile, sums, y * tile.out_line_stride + c, access);
    }
  });
}

template <int kWidth, int kStride, class Channel>
void convolve(const DepthwiseTile& tile) {
  constexpr uint32_t kAll = (1U << ((kDepthwisePixels - 1) * kStride + kWidth)) - 1;
  if constexpr (kWidth > 1 && kLanes > 1) {
    if (tile.pieces[0].present == kAll) return convolve_tile<kWidth, kStride, Channel, false>(tile);
  }
  convolve_tile<kWidth, kStride, Channel, true>(tile);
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
