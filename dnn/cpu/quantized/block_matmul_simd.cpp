#include "dnn/cpu/quantized/block_matmul_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/quantized/block_matmul_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/quantized/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kStripVectors = 4;
constexpr int64_t kStripWidth = kStripVectors * kLanes;
constexpr int kWordBits = 32;

// One vector of a strip's words, whose codes are taken from the lowest bits up.
template <int kBits, bool kHasZeroPoints>
struct Codes {
  static constexpr int kCount = kWordBits / kBits;

  HWY_INLINE static Integers load(const uint32_t* words) {
    return hn::LoadU(kIntegers, reinterpret_cast<const int32_t*>(words));
  }

  // Code `index` less its zero point, which is at `place` in the strip.
  HWY_INLINE static Vector steps(Integers words, int index, const BlockStrip& strip, int64_t place) {
    const Integers on_top = hn::ShiftLeftSame(words, kWordBits - kBits * (index + 1));
    const Vector code = hn::ConvertTo(kFloats, hn::ShiftRight<kWordBits - kBits>(on_top));
    if constexpr (kHasZeroPoints) return code - Whole().load(strip.zero_points + place);
    return code;
  }
};

// A block is summed in steps, and scaled once.
template <class Codes>
void gemv(const float* a, const BlockStrip& strip, float* out, int64_t columns) {
  Vector totals[kStripVectors];
  for_each_in(totals, [](Vector& total) GRAVEN_INLINE_LAMBDA { total = splat(0); });
  const uint32_t* words = strip.words;
  for (int64_t block = 0; block < strip.blocks; ++block) {
    Vector sums[kStripVectors];
    for_each_in(sums, [](Vector& sum) GRAVEN_INLINE_LAMBDA { sum = splat(0); });
    for (int64_t word = 0; word < strip.block_words; ++word, words += kStripWidth, a += Codes::kCount) {
      GRAVEN_UNROLL
      for (int index = 0; index < Codes::kCount; ++index) {
        const Vector value = splat(a[index]);
        GRAVEN_UNROLL
        for (int v = 0; v < kStripVectors; ++v) {
          const Integers packed = Codes::load(words + v * kLanes);
          add_product(sums[v], value, Codes::steps(packed, index, strip, block * kStripWidth + v * kLanes));
        }
      }
    }
    GRAVEN_UNROLL
    for (int v = 0; v < kStripVectors; ++v)
      add_product(totals[v], sums[v], Whole().load(strip.scales + block * kStripWidth + v * kLanes));
  }
  float results[kStripWidth];
  GRAVEN_UNROLL
  for (int v = 0; v < kStripVectors; ++v) Whole().store(totals[v], results + v * kLanes);
  std::memcpy(out, results, columns * sizeof(float));
}

template <class Codes>
void dequantize(const BlockStrip& given, float* panels, int64_t panel_width) {
  const BlockStrip strip = given;  // A copy, which the stores below cannot alias.
  const int64_t panel_size = strip.blocks * strip.block_words * Codes::kCount * panel_width;
  for (int64_t column = 0; column < kStripWidth; column += kLanes) {
    const uint32_t* words = strip.words + column;
    float* to = panels + column / panel_width * panel_size + column % panel_width;
    for (int64_t block = 0; block < strip.blocks; ++block) {
      const int64_t place = block * kStripWidth + column;
      const Vector scale = Whole().load(strip.scales + place);
      for (int64_t word = 0; word < strip.block_words; ++word, words += kStripWidth) {
        const Integers packed = Codes::load(words);
        GRAVEN_UNROLL
        for (int index = 0; index < Codes::kCount; ++index)
          Whole().store(Codes::steps(packed, index, strip, place) * scale, step(to, panel_width));
      }
    }
  }
}

template <int kBits>
BlockKernels kernels_for(bool has_zero_points) {
  if (has_zero_points) return {kStripWidth, gemv<Codes<kBits, true>>, dequantize<Codes<kBits, true>>};
  return {kStripWidth, gemv<Codes<kBits, false>>, dequantize<Codes<kBits, false>>};
}

BlockKernels find_block_kernels(int bits, bool has_zero_points) {
  return (bits == 2 ? kernels_for<2> : bits == 4 ? kernels_for<4> : kernels_for<8>)(has_zero_points);
}

}  // namespace
}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_block_kernels);

BlockKernels block_kernels(int bits, bool has_zero_points) {
  return HWY_DYNAMIC_DISPATCH(find_block_kernels)(bits, has_zero_points);
}

}  // namespace graven::dnn::cpu::simd
#endif
