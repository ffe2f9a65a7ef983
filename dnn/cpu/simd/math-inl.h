// Transcendental functions on vectors, to about 3e-7. Highway includes this once per target.
#if defined(GRAVEN_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAVEN_SIMD_MATH_INL_H
#undef GRAVEN_SIMD_MATH_INL_H
#else
#define GRAVEN_SIMD_MATH_INL_H
#endif

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

// Coefficients from the constant term up.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

// Adding this rounds a small float to an integer n, and leaves n + 127 in the low bits of the sum.
inline constexpr float kRounder = 0x1.8p23F + 127;

HWY_INLINE Vector power_of_two(Vector rounded) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
}

// exp(x) / 2^n, with ln 2 in two parts so that the remainder is exact.
HWY_INLINE Vector exp_of_remainder(Vector x, Vector n) {
  const Vector r = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  return polynomial(r, 1.0F, 0.9999997F, 0.4999915F, 0.16667652F, 0.04189782F, 0.00828929F);
}

// A power of two, as a factor near 1 and a whole power.
struct SplitPower {
  Vector near_one, whole;
};

// For fractions from -0.5 to 0.5.
HWY_INLINE Vector exp2_of_fraction(Vector fraction) {
  return polynomial(fraction, 1.0F, 0.69314698F, 0.24022242F, 0.05550734F, 0.00967152F, 0.00132647F);
}

// For exponents from -127, which gives 0, to 128, which gives infinity. AVX-512 takes any.
HWY_INLINE SplitPower exp2_in_range(Vector exponent) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Vector fraction{_mm512_reduce_ps(exponent.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
  return {Vector{_mm512_scalef_ps(exp2_of_fraction(fraction).raw, (exponent - fraction).raw)}, splat(1)};
#else
  const Vector rounded = exponent + splat(kRounder);
  return {exp2_of_fraction(exponent - (rounded - splat(kRounder))), power_of_two(rounded)};
#endif
}

// 2^(x * scale). It may saturate a little early, and its error grows with |x|: no ratio of exponentials shows
// either.
HWY_INLINE SplitPower split_power(Vector x, float scale) {
  const Vector exponent = x * splat(scale);
  return exp2_in_range(kIsAvx512 ? exponent : clamp(exponent, splat(-127), splat(128)));
}

inline constexpr float kLog2OfE = 1.44269504F;

HWY_INLINE Vector saturating_exp(Vector x, float scale = 1) {
  const auto [near_one, whole] = split_power(x, scale * kLog2OfE);
  return near_one * whole;
}

HWY_INLINE Vector exp(Vector x) {
  x = clamp(x, splat(-105), splat(89));
  const Vector n = hn::MulAdd(x, splat(kLog2OfE), splat(kRounder)) - splat(kRounder);
  // Two factors reach the denormals and the largest floats.
  const Vector half = hn::MulAdd(n, splat(0.5F), splat(kRounder));
  const Vector other_half = n - (half - splat(kRounder)) + splat(kRounder);
  return exp_of_remainder(x, n) * power_of_two(half) * power_of_two(other_half);
}

// numerator * sigmoid(x)
HWY_INLINE Vector times_sigmoid(Vector numerator, Vector x) {
  const auto [near_one, whole] = split_power(x, -kLog2OfE);
  return numerator / hn::MulAdd(near_one, whole, splat(1));
}

// As e / (e + 2) with e = exp(2|x|) - 1, which is found without a difference that would cancel near 0.
HWY_INLINE Vector tanh(Vector x) {
  const Vector twice = at_most(hn::Abs(x + x), splat(20));
  const Vector rounded = hn::MulAdd(twice, splat(kLog2OfE), splat(kRounder));
  const Vector r = hn::NegMulAdd(rounded - splat(kRounder), splat(0.693147181F), twice);
  const Vector of_remainder = hn::MulAdd(
      r * r, polynomial(r, 0.500000006F, 0.166665429F, 0.0416662817F, 0.00836660181F, 0.00139464772F), r);
  const Vector whole = power_of_two(rounded);
  const Vector e = hn::MulAdd(of_remainder, whole, whole - splat(1));
  return hn::CopySignToAbs(hn::Abs(e / (e + splat(2))), x);
}

// For x >= 0: Abramowitz and Stegun, formula 7.1.26.
HWY_INLINE Vector erfc_of_size(Vector x) {
  const Vector t = splat(1) / hn::MulAdd(x, splat(0.3275911F), splat(1));
  return t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F) *
         saturating_exp(x * x, -1);
}

HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = size * splat(1.12837917F) *
                      polynomial(x * x, 1.0F, -1.0F / 3, 0.1F, -1.0F / 42, 1.0F / 216, -1.0F / 1320);
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.5F), near, hn::Abs(splat(1) - erfc_of_size(size))),
                           x);
}

// max(x, 0) - |x| * Phi(-|x|). The polynomial is a minimax fit of log2 Phi(-t), weighted by the result's
// error.
HWY_INLINE Vector gelu(Vector x) {
  const Vector size = hn::Min(hn::Abs(x), splat(10));
  const auto [near_one, whole] =
      exp2_in_range(polynomial(size, -1.0F, -1.15112184F, -0.45904152F, -0.0530276607F, 0.00782350197F,
                               -0.000689341064F, 2.38616265e-5F));
  // Unlike a maximum, this is NaN for minus infinity, as x * Phi(x) is.
  const Vector positive_part = hn::MulAdd(hn::Abs(x), splat(0.5F), x * splat(0.5F));
  return hn::NegMulAdd(size * whole, near_one, positive_part);
}

HWY_INLINE Vector gelu_tanh(Vector x) {
  return times_sigmoid(x, x * polynomial(x * x, 1.59576912F, 1.59576912F * 0.044715F));
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
