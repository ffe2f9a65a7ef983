// Highway's maths functions, which are right to a few units of the last place within some range. A lane
// beyond that, or with a NaN, is left to the C library.
#include "dnn/cpu/loops/primitives.h"
#include "dnn/math/elemwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/loops/transcendental_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"
// After Highway itself.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

using enum ElemwiseMode;

struct Interval {
  double low, high;
};

constexpr Interval range_of(ElemwiseMode mode) {
  switch (mode) {
    case Log: return {1e-37, 1e38};
    case Sin:
    case Cos:
    case Tan: return {-39000, 39000};
    case Asin:
    case Acos: return {-1, 1};
    case Atanh: return {-0.999999, 0.999999};
    case Acosh: return {1, 1e18};
    case Atan:
    case Asinh: return {-1e18, 1e18};
    case GeluTanh: return {-9, 1e18};
    default: return {-80, 80};  // Where an exponential is an ordinary float.
  }
}

// For the functions in which Highway loses the sign of a zero.
template <class D, class V>
HWY_INLINE V keeping_zeros(D d, V x, V y) {
  return hn::IfThenElse(x == hn::Zero(d), x, y);
}

template <ElemwiseMode kMode, class D, class V>
HWY_INLINE V within_range(D d, V x) {
  const V one = hn::Set(d, 1);
  switch (kMode) {
    case Exp: return hn::CallExp(d, x);
    case Expm1: return keeping_zeros(d, x, hn::Expm1(d, x));
    case Log: return hn::Log(d, x);
    case Sin: return keeping_zeros(d, x, hn::Sin(d, x));
    case Cos: return hn::Cos(d, x);
    case Tan: return keeping_zeros(d, x, hn::CallSin(d, x) / hn::CallCos(d, x));
    case Asin: return hn::Asin(d, x);
    case Acos: return hn::Acos(d, x);
    case Atan: return hn::Atan(d, x);
    case Sinh: return hn::Sinh(d, x);
    case Cosh: {
      const V power = hn::CallExp(d, x);
      return (power + one / power) * hn::Set(d, 0.5);
    }
    case Tanh: return hn::Tanh(d, x);
    case Asinh: return hn::Asinh(d, x);
    case Acosh: return hn::Acosh(d, x);
    case Atanh: return hn::Atanh(d, x);
    case Sigmoid: return one / (one + hn::CallExp(d, hn::Neg(x)));
    case Silu: return x / (one + hn::CallExp(d, hn::Neg(x)));
    case GeluTanh: {
      const V cubic = x + hn::Set(d, 0.044715) * x * x * x;
      return x / (one + hn::CallExp(d, hn::Set(d, -1.5957691216057307118) * cubic));
    }
    default:
      return hn::Max(x, hn::Zero(d)) + hn::CallLog1p(d, hn::CallExp(d, hn::Neg(hn::Abs(x))));  // Softplus
  }
}

// `is_done` is 0 for the lanes whose result must be replaced.
template <class T>
HWY_NOINLINE void mend_lanes(ElemwiseMode mode, const T* a, const T* b, const T* is_done, T* results,
                             int64_t count) {
  for (int64_t lane = 0; lane < count; ++lane) {
    if (is_done[lane] == 0) results[lane] = math::on_floats(mode, a[lane], b[lane], T{});
  }
}

template <class D, class T>
HWY_INLINE void store_mended(D d, ElemwiseMode mode, const T* a, const T* b, hn::Mask<D> is_done,
                             hn::Vec<D> results, T* out) {
  if (HWY_UNLIKELY(!hn::AllTrue(d, is_done))) {
    T flags[hn::MaxLanes(D())];
    T mended[hn::MaxLanes(D())];
    hn::StoreU(hn::IfThenElseZero(is_done, hn::Set(d, 1)), d, flags);
    hn::StoreU(results, d, mended);
    mend_lanes(mode, a, b, flags, mended, hn::MaxLanes(d));
    results = hn::LoadU(d, mended);
  }
  hn::StoreU(results, d, out);
}

template <class T, ElemwiseMode kMode>
void compute_row(const void* operand, const void*, const void*, void* out, int64_t count) {
  constexpr hn::ScalableTag<T> d;
  constexpr Interval kRange = range_of(kMode);
  for (int64_t i = 0; i < count; i += kLanesOf<T>) {
    const T* a = static_cast<const T*>(operand) + i;
    const auto x = hn::LoadU(d, a);
    const auto is_within = hn::And(x >= hn::Set(d, kRange.low), x <= hn::Set(d, kRange.high));
    const auto y = within_range<kMode>(d, hn::IfThenElse(is_within, x, hn::Set(d, kRange.high)));
    store_mended(d, kMode, a, a, is_within, y, static_cast<T*>(out) + i);
  }
}

// As exp(b log |a|) in double, which leaves no error that a float would show. The logarithms of a block go
// first, so that the long chains of several vectors overlap.
constexpr int64_t kPowerBlock = 32;

[[maybe_unused]] void power_row(const void* bases, const void* exponents, const void*, void* out,
                                int64_t count) {
  constexpr hn::ScalableTag<double> wide;
  constexpr hn::Rebind<float, hn::ScalableTag<double>> half;
  for (int64_t first = 0; first < count; first += kPowerBlock) {
    const float* a = static_cast<const float*>(bases) + first;
    const float* b = static_cast<const float*>(exponents) + first;
    double logarithms[kPowerBlock];
    float sizes[kPowerBlock];
    for (int64_t i = 0; i < kPowerBlock; i += kLanesOf<double>) {
      const auto product = hn::PromoteTo(wide, hn::LoadU(half, b + i)) *
                           hn::Log(wide, hn::Abs(hn::PromoteTo(wide, hn::LoadU(half, a + i))));
      Whole().store(clamp(product, hn::Set(wide, -120), hn::Set(wide, 120)), logarithms + i);
    }
    for (int64_t i = 0; i < kPowerBlock; i += kLanesOf<double>)
      hn::StoreU(hn::DemoteTo(half, hn::Exp(wide, Whole().load(logarithms + i))), half, sizes + i);
    for (int64_t i = 0; i < kPowerBlock; i += kLanes) {
      const Vector base = Whole().load(a + i), exponent = Whole().load(b + i), size = Whole().load(sizes + i);
      const auto is_whole = [](Vector x) GRAVEN_INLINE_LAMBDA { return x == hn::Floor(x); };
      const auto is_real = hn::Or(base > splat(0), hn::And(base < splat(0), is_whole(exponent)));
      // On some targets an overflow has become the largest float.
      const auto is_finite =
          hn::And(hn::Abs(base) + hn::Abs(exponent) < splat(INFINITY), size < splat(3e38F));
      const Vector y = hn::IfThenElse(is_whole(exponent * splat(0.5F)), size, hn::CopySignToAbs(size, base));
      store_mended(kFloats, Power, a + i, b + i, hn::And(is_real, is_finite), y,
                   static_cast<float*>(out) + first + i);
    }
  }
}

template <class T, ElemwiseMode... kModes>
Primitive find_among(ElemwiseMode mode) {
  Primitive found{nullptr, kLanesOf<T>, {sizeof(T), 0, 0, sizeof(T)}};
  ((found.function = mode == kModes ? &compute_row<T, kModes> : found.function), ...);
  return found;
}

// float has faster forms of the second list, in simd/math-inl.h.
template <class T>
Primitive find_for(ElemwiseMode mode) {
  const Primitive found =
      find_among<T, Expm1, Log, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Softplus>(
          mode);
  if constexpr (std::is_same_v<T, double>) {
    if (found.function == nullptr) return find_among<T, Exp, Tanh, Sigmoid, Silu, GeluTanh>(mode);
  }
  return found;
}

}  // namespace

Primitive find_transcendental([[maybe_unused]] ElemwiseMode mode, [[maybe_unused]] DType dtype) {
  // One lane at a time, the C library is as fast.
  if constexpr (kLanes > 1) {
    if (dtype == DType::Float64) return find_for<double>(mode);
    if (dtype == DType::Float32)
      return mode == Power ? Primitive{power_row, kPowerBlock, {4, 4, 0, 4}} : find_for<float>(mode);
  }
  return {};
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_transcendental);

Primitive transcendental(ElemwiseMode mode, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_transcendental)(mode, dtype);
}

}  // namespace graven::dnn::cpu::simd
#endif
