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

// Gives 0 below -87.7 and infinity above 88.4, a little early, which no ratio of exponentials can tell.
HWY_INLINE Vector saturating_exp(Vector x) {
  x = clamp(x, splat(-88), splat(89));
  const Vector rounded = hn::MulAdd(x, splat(1.44269504F), splat(kRounder));
  return exp_of_remainder(x, rounded - splat(kRounder)) * power_of_two(rounded);
}

HWY_INLINE Vector exp(Vector x) {
  x = clamp(x, splat(-105), splat(89));
  const Vector n = hn::MulAdd(x, splat(1.44269504F), splat(kRounder)) - splat(kRounder);
  // Two factors reach the denormals and the largest floats.
  const Vector half = hn::MulAdd(n, splat(0.5F), splat(kRounder));
  const Vector other_half = n - (half - splat(kRounder)) + splat(kRounder);
  return exp_of_remainder(x, n) * power_of_two(half) * power_of_two(other_half);
}

// numerator * sigmoid(x)
HWY_INLINE Vector times_sigmoid(Vector numerator, Vector x) {
  return numerator / (splat(1) + saturating_exp(hn::Neg(x)));
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector far = splat(1) - splat(2) / (saturating_exp(size + size) + splat(1));
  // Near 0 that difference cancels, and the Taylor series takes over.
  const Vector near =
      size * polynomial(x * x, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835, -1382.0F / 155925);
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.4F), near, hn::Abs(far)), x);
}

// For x >= 0: Abramowitz and Stegun, formula 7.1.26.
HWY_INLINE Vector erfc_of_size(Vector x) {
  const Vector t = splat(1) / hn::MulAdd(x, splat(0.3275911F), splat(1));
  return t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F) *
         saturating_exp(hn::Neg(x * x));
}

HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = size * splat(1.12837917F) *
                      polynomial(x * x, 1.0F, -1.0F / 3, 0.1F, -1.0F / 42, 1.0F / 216, -1.0F / 1320);
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.5F), near, hn::Abs(splat(1) - erfc_of_size(size))),
                           x);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = splat(0.5F) * erfc_of_size(hn::Abs(x) * splat(0.70710678F));
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

HWY_INLINE Vector gelu_tanh(Vector x) {
  return times_sigmoid(x, x * polynomial(x * x, 1.59576912F, 1.59576912F * 0.044715F));
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
