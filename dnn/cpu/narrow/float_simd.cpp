// Narrow weights become float32 in registers.
#include "dnn/cpu/narrow/strips.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/narrow/float_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/narrow/strips-inl.h"

// The fallback without vectors is not worth the size.
#undef GRAVEN_UNROLL_CODES
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
#define GRAVEN_UNROLL_CODES _Pragma("GCC unroll 1")
#else
#define GRAVEN_UNROLL_CODES GRAVEN_UNROLL
#endif

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// A code less its zero point. It is converted where it lies in its word, since the subtraction can shift it
// for free.
template <int kBits>
HWY_INLINE Vector centered_code(Integers word, int index, Vector zero_point) {
  const int place = place_in_word(index, kBits);
  if (place + kBits == 32) {
    const auto top = hn::ShiftRight<32 - kBits>(hn::BitCast(kTag<uint32_t>, word));
    return hn::ConvertTo(kFloats, hn::BitCast(kIntegers, top)) - zero_point;
  }
  const Vector raised = hn::ConvertTo(kFloats, hn::And(word, integers(((1 << kBits) - 1) << place)));
  return hn::MulSub(raised, splat(std::bit_cast<float>((127 - place) << 23)), zero_point);
}

template <int kRows, int kVectors>
HWY_INLINE void add_outer_product(Vector (&sums)[kRows][kVectors], const StripTile& tile, int64_t k,
                                  const Vector (&weights)[kVectors]) {
  GRAVEN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Vector value = splat(static_cast<const float*>(tile.rows[r])[k]);
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], value, weights[v]);
  }
}

// A group is summed in steps, and scaled once.
template <int kBits, int kRows, int kStrips>
void multiply_codes(const Strips& b, const StripTile& tile) {
  using Reader = CodeReader<kBits, kStrips>;
  Reader codes(b, tile.strips);
  float* const totals = tile.sums;
  clear<kRows * Reader::kVectors>(totals);
  for (int64_t k = 0; k < b.depth; codes.next_group()) {
    Vector sums[kRows][Reader::kVectors], zero_points[Reader::kVectors];
    for_each_in(sums, [](Vector& sum) GRAVEN_INLINE_LAMBDA { sum = splat(0); });
    codes.load_zero_points(zero_points);
    for (const int64_t end = k + b.group_size; k < end; k += Reader::kPerWord, codes.next_word()) {
      GRAVEN_UNROLL_CODES
      for (int index = 0; index < Reader::kPerWord; ++index) {
        Vector weights[Reader::kVectors];
        GRAVEN_UNROLL
        for (int v = 0; v < Reader::kVectors; ++v)
          weights[v] = centered_code<kBits>(codes.word(v), index, zero_points[v]);
        add_outer_product(sums, tile, k + index, weights);
      }
    }
    Vector scales[Reader::kVectors];
    codes.load_scales(scales);
    GRAVEN_UNROLL
    for (int i = 0; i < kRows * Reader::kVectors; ++i) {
      const int v = i % Reader::kVectors;
      add_product_at(totals + i * kLanes, sums[i / Reader::kVectors][v], scales[v]);
    }
  }
}

template <int kBits>
void widen_codes(const Strips& b, int64_t strip, Range k, float* panel) {
  using Reader = CodeReader<kBits, 1>;
  Reader codes(b, &strip, k.begin / b.group_size);
  for (int64_t done = k.begin; done < k.end; done += b.group_size, codes.next_group()) {
    Vector scales[kTileVectors], zero_points[kTileVectors];
    codes.load_scales(scales);
    codes.load_zero_points(zero_points);
    for (int64_t left = codes.group_words(); left > 0; --left, codes.next_word()) {
      float* const rows = step(panel, Reader::kPerWord * kStripWidth);
      GRAVEN_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        const Integers word = codes.word(v);
        GRAVEN_UNROLL_CODES
        for (int index = 0; index < Reader::kPerWord; ++index) {
          Whole().store(centered_code<kBits>(word, index, zero_points[v]) * scales[v],
                        rows + index * kStripWidth + v * kLanes);
        }
      }
    }
  }
}

template <class Narrow, int kRows, int kStrips>
void multiply_floats(const Strips& b, const StripTile& tile) {
  constexpr int kVectors = kStrips * kTileVectors;
  const Narrow* strips[kStrips];
  GRAVEN_UNROLL
  for (int s = 0; s < kStrips; ++s) strips[s] = weights_of<Narrow>(b, tile.strips[s]);
  Vector sums[kRows][kVectors];
  for_each_in(sums, [](Vector& sum) GRAVEN_INLINE_LAMBDA { sum = splat(0); });
  for (int64_t k = 0, depth = b.depth; k < depth; ++k) {
    Vector weights[kVectors];
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v)
      weights[v] = load_widened(strips[v / kTileVectors] + k * kStripWidth + v % kTileVectors * kLanes);
    add_outer_product(sums, tile, k, weights);
  }
  float* to = tile.sums;
  for_each_in(sums, [&](Vector sum) GRAVEN_INLINE_LAMBDA { Whole().store(sum, step(to, kLanes)); });
}

template <class Narrow>
void widen_floats(const Strips& b, int64_t strip, Range k, float* panel) {
  const Narrow* from = weights_of<Narrow>(b, strip) + k.begin * kStripWidth;
  for (int64_t at = 0; at < k.size() * kStripWidth; at += kStripWidth) {
    GRAVEN_UNROLL
    for (int v = 0; v < kTileVectors; ++v)
      Whole().store(load_widened(from + at + v * kLanes), panel + at + v * kLanes);
  }
}

void finish(const float* sums, const GemmBlock& given) {
  const GemmBlock block = given;  // A copy, which the stores below cannot alias.
  const Vector low = splat(block.activation.low), high = splat(block.activation.high);
  for (int64_t row = 0; row < block.m; ++row) {
    for_each_vector(block.n, [&](int64_t column, auto access) GRAVEN_INLINE_LAMBDA {
      const int64_t at = row * block.out_stride + column;
      Vector sum = Whole().load(sums + row * kStripWidth + column);
      if (block.bias != nullptr) sum += access.load(block.bias + column);
      if (block.addend != nullptr) sum += access.load(block.addend + at);
      access.store(clamp(sum, low, high), block.out + at);
    });
  }
}

template <int kBits>
constexpr FloatStripKernels kOnCodes{
    kStripWidth,
    {multiply_codes<kBits, 1, 2>, multiply_codes<kBits, 2, 1>, multiply_codes<kBits, kMostTileRows, 1>},
    widen_codes<kBits>,
    finish};

template <class Narrow>
constexpr FloatStripKernels kOnFloats{
    kStripWidth,
    {multiply_floats<Narrow, 1, 2>, multiply_floats<Narrow, 2, 1>, multiply_floats<Narrow, kMostTileRows, 1>},
    widen_floats<Narrow>,
    finish};

FloatStripKernels find_float_strip_kernels(WeightFormat format) {
  static constexpr FloatStripKernels kByFormat[] = {kOnCodes<2>, kOnCodes<4>, kOnCodes<8>, kOnFloats<Half>,
                                                    kOnFloats<BFloat16>};
  return kByFormat[static_cast<int>(format)];
}

}  // namespace
}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_float_strip_kernels);

FloatStripKernels float_strip_kernels(WeightFormat format) {
  return HWY_DYNAMIC_DISPATCH(find_float_strip_kernels)(format);
}

}  // namespace graven::dnn::cpu::simd
#endif
