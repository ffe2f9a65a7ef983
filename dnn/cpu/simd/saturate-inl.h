// From vectors of 32-bit lanes to bytes. Highway includes this once per target.
#if defined(GRAVEN_SIMD_SATURATE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAVEN_SIMD_SATURATE_INL_H
#undef GRAVEN_SIMD_SATURATE_INL_H
#else
#define GRAVEN_SIMD_SATURATE_INL_H
#endif

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

// One vector after another, as int8 or uint8.
template <class T, int kVectors>
HWY_INLINE void store_saturated(const VectorOf<int32_t> (&x)[kVectors], T* to) {
#if HWY_TARGET == HWY_AVX2
  // Crossing the halves of a register is slow, so four vectors cross together.
  if constexpr (kVectors == 4) {
    const __m256i low = _mm256_packs_epi32(x[0].raw, x[1].raw), high = _mm256_packs_epi32(x[2].raw, x[3].raw);
    const __m256i all = std::is_signed_v<T> ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
    return hn::StoreU(
        VectorOf<T>{_mm256_permutevar8x32_epi32(all, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))}, kTag<T>,
        to);
  }
#endif
  constexpr hn::Rebind<T, Floats> bytes;
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors; ++v) hn::StoreU(hn::DemoteTo(bytes, x[v]), bytes, to + v * kLanes);
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
