// What the vector kernels on 8-bit tensors share. Highway includes this once per target.
#if defined(GRAVEN_SIMD_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAVEN_SIMD_BYTES_INL_H
#undef GRAVEN_SIMD_BYTES_INL_H
#else
#define GRAVEN_SIMD_BYTES_INL_H
#endif

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

inline constexpr hn::Rebind<int32_t, Floats> kIntegers;
inline constexpr hn::Rebind<uint8_t, Floats> kBytes;  // One for each lane.
using Integers = hn::Vec<decltype(kIntegers)>;
using Bytes = hn::Vec<decltype(kBytes)>;

HWY_INLINE Integers integers(int32_t value) {
  return hn::Set(kIntegers, value);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
inline bool has_vnni() {
  return kIsAvx512 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni");
}
#endif

template <class Access>
HWY_INLINE Integers load_integers(Access access, const int32_t* from) {
  return hn::BitCast(kIntegers, access.load(reinterpret_cast<const float*>(from)));
}

// A byte into each lane, as unsigned.
HWY_INLINE Integers load_bytes(Whole /*access*/, const uint8_t* from) {
  return hn::PromoteTo(kIntegers, hn::LoadU(kBytes, from));
}

HWY_INLINE Integers load_bytes(Partial access, const uint8_t* from) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::PromoteTo(kIntegers, hn::MaskedLoad(hn::FirstN(kBytes, access.lanes), kBytes, from));
#else
  uint8_t copy[kLanes] = {};
  std::memcpy(copy, from, access.lanes);
  return load_bytes(Whole{}, copy);
#endif
}

HWY_INLINE Bytes low_bytes(Integers x) {
  return hn::TruncateTo(kBytes, hn::BitCast(hn::RebindToUnsigned<Floats>(), x));
}

// The low byte of each lane.
HWY_INLINE void store_bytes(Whole /*access*/, Integers x, uint8_t* to) {
  hn::StoreU(low_bytes(x), kBytes, to);
}

HWY_INLINE void store_bytes(Partial access, Integers x, uint8_t* to) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(low_bytes(x), hn::FirstN(kBytes, access.lanes), kBytes, to);
#else
  uint8_t copy[kLanes];
  store_bytes(Whole{}, x, copy);
  std::memcpy(to, copy, access.lanes);
#endif
}

// To rows that are `stride` apart.
template <int kRows, class Access>
HWY_INLINE void store_rows_of_bytes(Access access, const Integers (&x)[kRows], uint8_t* to, int64_t stride) {
#if HWY_TARGET == HWY_AVX2
  // Crossing the halves of a register is slow, so four rows cross together.
  if constexpr (kRows == 4 && std::is_same_v<Access, Whole>) {
    const auto pair = [&](int first) GRAVEN_INLINE_LAMBDA {
      return _mm256_packus_epi32(hn::And(x[first], integers(0xff)).raw,
                                 hn::And(x[first + 1], integers(0xff)).raw);
    };
    const hn::Full128<uint32_t> words;
    const hn::Vec256<uint32_t> all{_mm256_packus_epi16(pair(0), pair(2))};
    const auto store_two = [&](auto rows, uint8_t* first) GRAVEN_INLINE_LAMBDA {
      _mm_storeu_si64(first, rows.raw);
      _mm_storeu_si64(first + stride, _mm_unpackhi_epi64(rows.raw, rows.raw));
    };
    store_two(hn::InterleaveLower(words, hn::LowerHalf(all), hn::UpperHalf(words, all)), to);
    return store_two(hn::InterleaveUpper(words, hn::LowerHalf(all), hn::UpperHalf(words, all)),
                     to + 2 * stride);
  }
#endif
  GRAVEN_UNROLL
  for (int r = 0; r < kRows; ++r) store_bytes(access, x[r], to + r * stride);
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
