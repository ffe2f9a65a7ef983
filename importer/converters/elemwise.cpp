#include "opr/elemwise.h"

#include <algorithm>
#include <cmath>

#include "importer/converter.h"
#include "importer/phase.h"
#include "opr/checks.h"
#include "opr/layout.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;
using opr::elemwise;

template <ElemwiseMode kMode>
Vars direct(NodeContext& node) {
  const Vars inputs = node.inputs();
  return {elemwise(kMode, {inputs.begin(), inputs.end()})};
}

template <ElemwiseMode kMode>
Vars swapped(NodeContext& node) {
  return {elemwise(kMode, {node.input(1), node.input(0)})};
}

template <ElemwiseMode kMode>
Vars variadic(NodeContext& node) {
  const Vars inputs = node.inputs();
  Var total = inputs[0];
  for (Var next : std::span(inputs).subspan(1)) total = elemwise(kMode, {total, next});
  return {total};
}

Vars sum(NodeContext& node) {
  return node.inputs().size() > 2 ? in_float32<variadic<Add>>(node) : variadic<Add>(node);
}

Vars mean(NodeContext& node) {
  return {variadic<Add>(node)[0] / static_cast<double>(node.inputs().size())};
}

Var power_in(DType dtype, Var base, Var exponent) {
  return elemwise(Power, {opr::cast(base, dtype), opr::cast(exponent, dtype)});
}

// Whether the exponent is known, and so small that even float16 holds it exactly.
bool has_small_exponent(NodeContext& node) {
  constexpr double kLargest = 2048;
  if (!node.input(1).node->foldable) return false;
  return std::ranges::all_of(node.constant(1).to_vector<double>(),
                             [](double exponent) { return std::fabs(exponent) <= kLargest; });
}

Var unrounded_power(NodeContext& node) {
  const Var base = node.input(0);
  const Var exponent = node.input(1);
  if (base.dtype() == exponent.dtype()) return elemwise(Power, {base, exponent});
  if (!is_integer(exponent.dtype())) return power_in(DType::Float64, base, exponent);
  if (is_integer(base.dtype()))
    return power_in(is_unsigned(exponent.dtype()) ? DType::UInt64 : DType::Int64, base, exponent);
  if (has_small_exponent(node)) return power_in(base.dtype(), base, exponent);
  // Even float64 rounds a large odd exponent to an even one, which would lose the sign.
  const Var odd_part = elemwise(Remainder, {exponent, 2.0});
  return power_in(DType::Float64, base, exponent - odd_part) * power_in(DType::Float64, base, odd_part);
}

// The result has the base's type, whatever the exponent's.
Vars power(NodeContext& node) {
  return {opr::cast(unrounded_power(node), node.input(0).dtype())};
}

Vars mod(NodeContext& node) {
  if (node.flag("fmod")) return direct<Remainder>(node);
  const Var y = direct<Modulo>(node)[0];
  if (!is_float(y.dtype())) return {y};
  // A zero takes the divisor's sign too.
  const Var zero = elemwise(Sign, {node.input(1)}) * 0.0;
  return {opr::where(elemwise(Equal, {y, 0.0}), zero, y)};
}

// Near 0, where 1 + x would round x away, log(1 + x) is 2 atanh(x / (2 + x)). Nearer still it is x.
Vars log1p(NodeContext& node) {
  constexpr double kSmall = 0.5;
  const Var x = node.input(0);
  const Var is_tiny = elemwise(Equal, {x + 1.0, 1.0});
  const Var is_small = elemwise(Less, {elemwise(Abs, {x}), kSmall});
  const Var small = opr::clip(x, -kSmall, kSmall);
  const Var near_zero = opr::where(is_tiny, x, elemwise(Atanh, {small / (small + 2.0)}) * 2.0);
  return {opr::where(is_small, near_zero, opr::log(x + 1.0))};
}

Vars where(NodeContext& node) {
  const Var if_true = node.input(1);
  const Var if_false = node.input(2);
  return {opr::where(condition_for_phase(node.input(0), if_true, if_false), if_true, if_false)};
}

Vars bit_shift(NodeContext& node) {
  node.required<std::string>("direction");
  const auto mode = node.choice<ElemwiseMode>("direction", {{"LEFT", ShiftLeft}, {"RIGHT", ShiftRight}});
  return {elemwise(mode, {node.input(0), node.input(1)})};
}

Vars is_inf(NodeContext& node) {
  const Var x = node.input(0);
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  if (positive && negative) return {elemwise(Equal, {elemwise(Abs, {x}), INFINITY})};
  return {elemwise(Equal, {x, positive ? INFINITY : negative ? -INFINITY : NAN})};  // Nothing equals NaN.
}

// An absent bound is no bound, so that infinities pass.
Vars clip(NodeContext& node) {
  const Var x = node.input(0);
  const auto [lowest, highest] = visit(x.dtype(), []<class T>(T) {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_integral_v<T>) return std::pair<double, double>(Limits::lowest(), Limits::max());
    return std::pair<double, double>(-INFINITY, INFINITY);
  });
  const Var low = node.scalar("min", 1, x, lowest);
  return {opr::clip(x, low, node.scalar("max", 2, x, highest))};
}

Vars cast_to(NodeContext& node, DType dtype) {
  // These concern 8-bit floats only.
  node.ignore("saturate");
  node.ignore("round_mode");
  return {opr::cast(node.input(0), dtype)};
}

Vars cast(NodeContext& node) {
  return cast_to(node, supported(dtype_from_onnx(node.required<int64_t>("to"))));
}

Vars cast_like(NodeContext& node) {
  return cast_to(node, node.input(1).dtype());
}

// A bool is the byte 0 or 1.
Vars bit_cast(NodeContext& node) {
  const auto stored = [](DType dtype) { return dtype == DType::Bool ? DType::UInt8 : dtype; };
  const DType to = supported(dtype_from_onnx(node.required<int64_t>("to")));
  const Var x = opr::cast(node.input(0), stored(node.input(0).dtype()));
  return {opr::cast(apply<opr::BitCast>({.dtype = stored(to)}, {x}), to)};
}

Vars hard_sigmoid(NodeContext& node) {
  return {elemwise(HardSigmoid, {node.input(0), node.real("alpha", 0.2), node.real("beta", 0.5)})};
}

Vars leaky_relu(NodeContext& node) {
  return {elemwise(LeakyRelu, {node.input(0), node.real("alpha", 0.01F)})};
}

Vars gelu(NodeContext& node) {
  return {elemwise(node.choice<ElemwiseMode>("approximate", {{"none", Gelu}, {"tanh", GeluTanh}}),
                   {node.input(0)})};
}

Var exponential_unit(Var x, double alpha, Var exponent) {
  return opr::where(elemwise(Less, {x, 0.0}), elemwise(Expm1, {exponent}) * alpha, x);
}

Vars elu(NodeContext& node) {
  return {exponential_unit(node.input(0), node.real("alpha", 1), node.input(0))};
}

Vars selu(NodeContext& node) {
  const Var x = node.input(0);
  return {exponential_unit(x, node.real("alpha", 1.67326319217681884765625), x) *
          node.real("gamma", 1.05070102214813232421875)};
}

Vars celu(NodeContext& node) {
  const double alpha = node.real("alpha", 1);
  return {exponential_unit(node.input(0), alpha, node.input(0) / alpha)};
}

Vars thresholded_relu(NodeContext& node) {
  return {opr::where(elemwise(Less, {node.real("alpha", 1), node.input(0)}), node.input(0), 0.0)};
}

Vars softsign(NodeContext& node) {
  return {node.input(0) / (elemwise(Abs, {node.input(0)}) + 1.0)};
}

Vars mish(NodeContext& node) {
  return {node.input(0) * opr::tanh(elemwise(Softplus, {node.input(0)}))};
}

Vars scaled_swish(NodeContext& node) {
  return {node.input(0) * opr::sigmoid(node.input(0) * node.real("alpha", 1))};
}

Vars swish(NodeContext& node) {
  return node.real("alpha", 1) == 1 ? Vars{elemwise(Silu, {node.input(0)})} : in_float32<scaled_swish>(node);
}

// The activation of the first input gates the second.
template <Convert kActivation>
Vars gated(NodeContext& node) {
  opr::require_shape(node.input(1).type(), node.input(0).shape(), "B");
  return {kActivation(node)[0] * node.input(1)};
}

Vars shrink(NodeContext& node) {
  const Var x = is_float(node.input(0).dtype()) ? node.input(0) : opr::cast(node.input(0), DType::Float64);
  const double bias = node.real("bias", 0);
  const double threshold = node.real("lambd", 0.5);
  const Var upper = opr::where(elemwise(Less, {threshold, x}), x - bias, 0.0);
  return {opr::cast(opr::where(elemwise(Less, {x, -threshold}), x + bias, upper), node.input(0).dtype())};
}

}  // namespace

Converters elemwise_converters() {
  return {
      {"Abs", direct<Abs>},
      {"Acos", direct<Acos>},
      {"Acosh", direct<Acosh>},
      {"Add", direct<Add>},
      {"And", direct<And>},
      {"Asin", direct<Asin>},
      {"Asinh", direct<Asinh>},
      {"Atan", direct<Atan>},
      {"Atanh", direct<Atanh>},
      {"BitCast", bit_cast},
      {"BitShift", bit_shift},
      {"BitwiseAnd", direct<And>},
      {"BitwiseNot", direct<Not>},
      {"BitwiseOr", direct<Or>},
      {"BitwiseXor", direct<Xor>},
      {"Cast", cast},
      {"CastLike", cast_like},
      {"Ceil", direct<Ceil>},
      {"Celu", in_float32<celu>},
      {"Clip", clip},
      {"Cos", direct<Cos>},
      {"Cosh", direct<Cosh>},
      {"Div", direct<Divide>},
      {"Elu", in_float32<elu>},
      {"Equal", direct<Equal>},
      {"Erf", direct<Erf>},
      {"Exp", direct<Exp>},
      {"Expm1", direct<Expm1>},
      {"Floor", direct<Floor>},
      {"GeGLU", in_float32<gated<gelu>>},
      {"Gelu", gelu},
      {"Greater", swapped<Less>},
      {"GreaterOrEqual", swapped<LessEqual>},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", direct<HardSwish>},
      {"IsInf", is_inf},
      {"IsNaN", direct<IsNan>},
      {"LeakyRelu", leaky_relu},
      {"Less", direct<Less>},
      {"LessOrEqual", direct<LessEqual>},
      {"Log", direct<Log>},
      {"Log1p", in_float32<log1p>},
      {"Max", variadic<Max>},
      {"Mean", in_float32<mean>},
      {"Min", variadic<Min>},
      {"Mish", in_float32<mish>},
      {"Mod", mod},
      {"Mul", direct<Multiply>},
      {"Neg", direct<Negate>},
      {"Not", direct<Not>},
      {"Or", direct<Or>},
      {"Pow", power},
      {"PRelu", direct<LeakyRelu>},
      {"Reciprocal", direct<Reciprocal>},
      {"Relu", direct<Relu>},
      {"Round", direct<Round>},
      {"Selu", in_float32<selu>},
      {"Shrink", in_float32<shrink>},
      {"Sigmoid", direct<Sigmoid>},
      {"Sign", direct<Sign>},
      {"Sin", direct<Sin>},
      {"Sinh", direct<Sinh>},
      {"Softplus", direct<Softplus>},
      {"Softsign", softsign},
      {"Sqrt", direct<Sqrt>},
      {"Sub", direct<Subtract>},
      {"Sum", sum},
      {"SwiGLU", in_float32<gated<swish>>},
      {"Swish", swish},
      {"Tan", direct<Tan>},
      {"Tanh", direct<Tanh>},
      {"ThresholdedRelu", thresholded_relu},
      {"Where", where},
      {"Xor", direct<Xor>},
  };
}

}  // namespace graven::importer
