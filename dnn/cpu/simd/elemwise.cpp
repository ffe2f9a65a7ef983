#include "dnn/cpu/simd/elemwise.h"

#include "base/elemwise_modes.h"
#include "dnn/math/elemwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/elemwise.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

using enum ElemwiseMode;

template <ElemwiseMode kMode>
HWY_INLINE Vector compute(Vector a, Vector b, Vector c) {
  const Vector zero = splat(0);
  const Vector one = splat(1);
  switch (kMode) {
    case Add: return a + b;
    case Subtract: return a - b;
    case Multiply: return a * b;
    case Divide: return a / b;
    case Max: return maximum(a, b);
    case Min: return minimum(a, b);
    case Negate: return hn::Neg(a);
    case Abs: return hn::Abs(a);
    case Reciprocal: return one / a;
    case Sqrt: return hn::Sqrt(a);
    case Exp: return exp(a);
    case Floor: return hn::Floor(a);
    case Ceil: return hn::Ceil(a);
    case Erf: return erf(a);
    case Tanh: return tanh(a);
    case Relu: return at_least(a, zero);
    case LeakyRelu: return hn::IfThenElse(a < zero, a * b, a);
    case Clip: return minimum(maximum(a, b), c);
    case Sigmoid: return times_sigmoid(one, a);
    case HardSigmoid: return clamp(hn::MulAdd(a, b, c), zero, one);
    case HardSwish: return a * clamp(hn::MulAdd(a, splat(1.0F / 6), splat(0.5F)), zero, one);
    case Silu: return times_sigmoid(a, a);
    case Gelu: return gelu(a);
    default: return gelu_tanh(a);
  }
}

template <ElemwiseMode kMode>
void compute_row(const void* a, const void* b, const void* c, void* out, int64_t count) {
  constexpr int kArity = signature(kMode).arity;
  map_vectors(count, static_cast<float*>(out), [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    const auto load = [&](const void* x)
                          GRAVEN_INLINE_LAMBDA { return access.load(static_cast<const float*>(x) + i); };
    return compute<kMode>(load(a), load(kArity > 1 ? b : a), load(kArity > 2 ? c : a));
  });
}

template <ElemwiseMode kMode>
void activate_row(float* values, int64_t count, float alpha, float beta) {
  map_vectors(count, values, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    return compute<kMode>(access.load(values + i), splat(alpha), splat(beta));
  });
}

template <ElemwiseMode... kModes>
struct ModeList {
  static RowFunction row(ElemwiseMode mode) {
    RowFunction found = nullptr;
    ((found = mode == kModes ? &compute_row<kModes> : found), ...);
    return found;
  }
  static decltype(Activation::function) activation(ElemwiseMode mode) {
    decltype(Activation::function) found = nullptr;
    ((found = mode == kModes ? &activate_row<kModes> : found), ...);
    return found;
  }
};

}  // namespace

RowFunction find_row_function(ElemwiseMode mode) {
  const RowFunction arithmetic =
      ModeList<Add, Subtract, Multiply, Divide, Max, Min, Reciprocal, Sqrt>::row(mode);
  if (arithmetic != nullptr || !kNeedsFunctions) return arithmetic;
  return ModeList<Negate, Abs, Exp, Floor, Ceil, Erf, Tanh, Relu, LeakyRelu, Clip, Sigmoid, HardSigmoid,
                  HardSwish, Silu, Gelu, GeluTanh>::row(mode);
}

decltype(Activation::function) find_activation(ElemwiseMode mode) {
  return ModeList<Clip, LeakyRelu, Sigmoid, HardSigmoid, HardSwish, Silu, Tanh, Gelu, GeluTanh>::activation(
      mode);
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_row_function);
HWY_EXPORT(find_activation);

RowFunction row_function(ElemwiseMode mode) {
  return HWY_DYNAMIC_DISPATCH(find_row_function)(mode);
}

Activation make_activation(const schema::Activation& activation) {
  using Kind = schema::ActivationKind;
  const auto alpha = static_cast<float>(activation.alpha());
  const auto beta = static_cast<float>(activation.beta());
  if (activation.kind() == Kind::Identity) return {};
  if (activation.kind() == Kind::Relu) return {.low = 0};
  if (activation.kind() == Kind::Clip && alpha <= beta) return {.low = alpha, .high = beta};
  return {.function = HWY_DYNAMIC_DISPATCH(find_activation)(math::mode_of(activation.kind())),
          .alpha = alpha,
          .beta = beta};
}

}  // namespace graven::dnn::cpu::simd
#endif
