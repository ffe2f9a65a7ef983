// Codes times rows that are rounded to 8 bits. A group is summed exactly, in integers, and scaled once.
#include <algorithm>

#include "dnn/cpu/narrow/strips.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/narrow/integer_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/narrow/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// A method adds the products of four codes and four signed bytes to each lane. It has
//
//   kShift               what it takes from each code, to make it signed
//   add(sum, codes, x)
//   total(sum)           as one int32 in each lane
//
// Highway lacks their instructions, and assembly keeps each sum in its register.

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

template <int kBits>
struct DotProducts {
  static constexpr int kShift = 0;

  static HWY_INLINE void add(Integers& sum, Integers codes, Integers x) {
    auto raw = sum.raw;
    if constexpr (kIsAvx512) {
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(codes.raw), "v"(x.raw));
    } else {
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(codes.raw), "x"(x.raw));
    }
    sum.raw = raw;
  }
  static HWY_INLINE Integers total(Integers sum) { return sum; }
};

HWY_INLINE Integers pair_products(Integers unsigned_bytes, Integers signed_bytes) {
  decltype(signed_bytes.raw) pairs;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
  return {pairs};
}

HWY_INLINE Integers sums_of_halves(Integers pairs) {
  decltype(pairs.raw) sums;
  asm volatile("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(pairs.raw), "v"(integers(0x00010001).raw));
  return {sums};
}

// Without VNNI, products add up in pairs, in 16 bits. With small codes, those hold half a group each.
template <int kBits>
struct PairProducts {
  static_assert(kMostGroupSize / 2 * ((1 << kBits) - 1) * INT8_MAX <= INT16_MAX);
  static constexpr int kShift = 0;

  static HWY_INLINE void add(Integers& sum, Integers codes, Integers x) {
    auto raw = sum.raw;
    asm volatile("vpaddw %1, %0, %0" : "+v"(raw) : "v"(pair_products(codes, x).raw));
    sum.raw = raw;
  }
  static HWY_INLINE Integers total(Integers sum) { return sums_of_halves(sum); }
};

// One pair fits if the codes are signed. The instruction wants them unsigned, so x takes their signs.
template <>
struct PairProducts<8> {
  static constexpr int kShift = 128;

  static HWY_INLINE void add(Integers& sum, Integers codes, Integers x) {
    const auto bytes = hn::BitCast(kTag<int8_t>, codes);
#if HWY_TARGET == HWY_AVX2
    const Integers signed_x{_mm256_sign_epi8(x.raw, bytes.raw)};
#else
    const Integers signed_x{
        _mm512_mask_sub_epi8(x.raw, _mm512_movepi8_mask(bytes.raw), _mm512_setzero_si512(), x.raw)};
#endif
    const Integers products = sums_of_halves(pair_products(hn::BitCast(kIntegers, hn::Abs(bytes)), signed_x));
    auto raw = sum.raw;
    asm volatile("vpaddd %1, %0, %0" : "+v"(raw) : "v"(products.raw));
    sum.raw = raw;
  }
  static HWY_INLINE Integers total(Integers sum) { return sum; }
};

#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON

template <int kBits>
struct DotProducts {
  static constexpr int kShift = kBits == 8 ? 128 : 0;

  static HWY_INLINE void add(Integers& sum, Integers codes, Integers x) {
    auto raw = sum.raw;
    asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(raw)
        : "w"(codes.raw), "w"(x.raw));
    sum.raw = raw;
  }
  static HWY_INLINE Integers total(Integers sum) { return sum; }
};

#endif

// Codes 4 * `quad` and the next three of each word, a byte each.
template <int kBits, int kShift>
HWY_INLINE Integers four_codes(Integers word, int quad) {
  constexpr uint32_t kEachByte = 0x01010101;
  if constexpr (kBits == 8) return hn::Xor(word, integers(static_cast<int32_t>(kShift * kEachByte)));
  return hn::And(quad == 0 ? word : hn::ShiftRightSame(word, place_in_word(4 * quad, kBits)),
                 integers(static_cast<int32_t>(((1U << kBits) - 1) * kEachByte)));
}

template <class T>
HWY_INLINE T read_at(const void* row, int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(row) + offset, sizeof(T));
  return value;
}

template <template <int> class MethodFor, int kBits, int kRows, int kStrips>
void multiply(const Strips& b, const StripTile& tile) {
  using Method = MethodFor<kBits>;
  using Reader = CodeReader<kBits, kStrips>;
  Reader codes(b, tile.strips);
  const void* rows[kRows];
  GRAVEN_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[r];
  float* const totals = tile.sums;
  clear<kRows * Reader::kVectors>(totals);

  const int64_t group_size = b.group_size;
  for (int64_t left = b.depth, at = 0; left > 0; left -= group_size, codes.next_group()) {
    Integers sums[kRows][Reader::kVectors];
    for_each_in(sums, [](Integers& sum) GRAVEN_INLINE_LAMBDA { sum = integers(0); });
    const int64_t end = at + group_size;
    do {
      GRAVEN_UNROLL
      for (int quad = 0; quad < Reader::kPerWord / 4; ++quad) {
        Integers weights[Reader::kVectors];
        GRAVEN_UNROLL
        for (int v = 0; v < Reader::kVectors; ++v)
          weights[v] = four_codes<kBits, Method::kShift>(codes.word(v), quad);
        GRAVEN_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Integers x = integers(read_at<int32_t>(rows[r], at + int64_t{4} * quad));
          GRAVEN_UNROLL
          for (int v = 0; v < Reader::kVectors; ++v) Method::add(sums[r][v], weights[v], x);
        }
      }
      codes.next_word();
      step(at, Reader::kPerWord);
    } while (at != end);

    Vector steps[kRows][Reader::kVectors];
    GRAVEN_UNROLL
    for (int i = 0; i < kRows * Reader::kVectors; ++i) {
      const int r = i / Reader::kVectors, v = i % Reader::kVectors;
      steps[r][v] = hn::ConvertTo(kFloats, Method::total(sums[r][v]));
    }
    Vector scales[Reader::kVectors], zero_points[Reader::kVectors];
    codes.load_scales(scales);
    codes.load_zero_points(zero_points);
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector x_scale = splat(read_at<float>(rows[r], at + offsetof(RoundedGroup, scale)));
      const Vector x_sum = splat(read_at<float>(rows[r], at + offsetof(RoundedGroup, sum)));
      GRAVEN_UNROLL
      for (int v = 0; v < Reader::kVectors; ++v) {
        const Vector centered = hn::NegMulAdd(zero_points[v] - splat(Method::kShift), x_sum, steps[r][v]);
        add_product_at(totals + (r * Reader::kVectors + v) * kLanes, centered, scales[v] * x_scale);
      }
    }
    at += sizeof(RoundedGroup);
  }
}

// The largest element of each group becomes 127 or -127.
[[maybe_unused]] void round_row(const float* row, int64_t count, int64_t group_size, void* rounded) {
  constexpr float kLeastSize = 1e-36F;  // The inverse of a smaller one's scale could overflow.
  auto* bytes = static_cast<uint8_t*>(rounded);
  float padded[kMostGroupSize] = {};
  for (int64_t k = 0; k < count; k += group_size) {
    const float* x = row + k;
    if (count - k < group_size)
      x = static_cast<const float*>(std::memcpy(padded, x, (count - k) * sizeof(float)));
    // As integers, sizes keep their order, and NaN is the largest.
    Integers largest = integers(0);
    for (int64_t i = 0; i < group_size; i += kLanes)
      largest = hn::Max(largest, hn::BitCast(kIntegers, hn::Abs(Whole().load(x + i))));
    const Vector size = hn::BitCast(kFloats, hn::MaxOfLanes(kIntegers, largest));
    const Vector factor = hn::IfThenElseZero(size > splat(kLeastSize), splat(INT8_MAX) / size);
    Integers sum = integers(0);
    for (int64_t i = 0; i < group_size; i += kLanes) {
      const Integers values = hn::NearestInt(Whole().load(x + i) * factor);
      store_bytes(Whole(), values, step(bytes, kLanes));
      sum += values;
    }
    const RoundedGroup group{
        .scale = std::isfinite(hn::GetLane(size)) ? hn::GetLane(size) * (1.0F / INT8_MAX) : NAN,
        .sum = static_cast<float>(hn::GetLane(hn::SumOfLanes(kIntegers, sum)))};
    std::memcpy(step(bytes, sizeof(group)), &group, sizeof(group));
  }
}

template <template <int> class Method, int kBits>
constexpr IntegerStripKernels kKernels{
    {multiply<Method, kBits, 1, 2>, multiply<Method, kBits, 2, 1>, multiply<Method, kBits, kMostTileRows, 1>},
    round_row};

template <template <int> class Method>
const IntegerStripKernels* kernels_of(WeightFormat format) {
  switch (format) {
    case WeightFormat::Codes2: return &kKernels<Method, 2>;
    case WeightFormat::Codes4: return &kKernels<Method, 4>;
    case WeightFormat::Codes8: return &kKernels<Method, 8>;
    default: return nullptr;
  }
}

const IntegerStripKernels* find_integer_strip_kernels([[maybe_unused]] WeightFormat format) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return has_vnni() ? kernels_of<DotProducts>(format) : kernels_of<PairProducts>(format);
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? kernels_of<DotProducts>(format) : nullptr;
#else
  return nullptr;
#endif
}

}  // namespace
}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_integer_strip_kernels);

const IntegerStripKernels* integer_strip_kernels(WeightFormat format) {
  return HWY_DYNAMIC_DISPATCH(find_integer_strip_kernels)(format);
}

}  // namespace graven::dnn::cpu::simd
#endif
