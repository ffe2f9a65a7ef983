#include "opr/elemwise.h"

#include "importer/converter.h"
#include "opr/layout.h"
#include "opr/movement.h"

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

Vars mean(NodeContext& node) {
  return {variadic<Add>(node)[0] / static_cast<double>(node.inputs().size())};
}

// The result has the base's type, whatever the exponent's.
Vars power(NodeContext& node) {
  const Var base = node.input(0);
  const Var exponent = node.input(1);
  const bool fits =
      base.dtype() == exponent.dtype() || (is_integer(exponent.dtype()) && size_of(base.dtype()) >= 4);
  const DType dtype = fits ? base.dtype() : DType::Float64;
  return {opr::cast(elemwise(Power, {opr::cast(base, dtype), opr::cast(exponent, dtype)}), base.dtype())};
}

Vars mod(NodeContext& node) {
  return node.flag("fmod") ? direct<Remainder>(node) : direct<Modulo>(node);
}

Vars bit_shift(NodeContext& node) {
  node.required<std::string>("direction");
  const auto mode = node.choice<ElemwiseMode>("direction", {{"LEFT", ShiftLeft}, {"RIGHT", ShiftRight}});
  return {elemwise(mode, {node.input(0), node.input(1)})};
}

Vars is_inf(NodeContext& node) {
  const Var x = node.input(0);
  // Nothing equals NaN.
  const Var above = elemwise(Equal, {x, node.flag("detect_positive", true) ? INFINITY : NAN});
  return {elemwise(Or, {above, elemwise(Equal, {x, node.flag("detect_negative", true) ? -INFINITY : NAN})})};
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

Vars swish(NodeContext& node) {
  const Var x = node.input(0);
  const double alpha = node.real("alpha", 1);
  return {alpha == 1 ? elemwise(Silu, {x}) : x * opr::sigmoid(x * alpha)};
}

Vars shrink(NodeContext& node) {
  const Var x = is_float(node.input(0).dtype()) ? node.input(0) : opr::cast(node.input(0), DType::Float64);
  const double bias = node.real("bias", 0);
  const double threshold = node.real("lambd", 0.5);
  const Var upper = opr::where(elemwise(Less, {threshold, x}), x - bias, 0.0);
  return {opr::cast(opr::where(elemwise(Less, {x, -threshold}), x + bias, upper), node.input(0).dtype())};
}

Vars dropout(NodeContext& node) {
  node.ignore("ratio");
  node.ignore("seed");
  const auto is_zero = [&](size_t index) {
    return node.constant(index).to_vector<double>() == std::vector{0.0};
  };
  require(!node.has_input(2) || is_zero(2) || (node.has_input(1) && is_zero(1)),
          "training mode is not supported");
  const Var x = node.input(0);
  const Var kept = opr::cast(opr::scalar_like(x, 1), node.opset() >= 10 ? DType::Bool : x.dtype());
  return {x, opr::broadcast_to(kept, x.shape())};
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
      {"BitShift", bit_shift},
      {"BitwiseAnd", direct<And>},
      {"BitwiseNot", direct<Not>},
      {"BitwiseOr", direct<Or>},
      {"BitwiseXor", direct<Xor>},
      {"Cast", cast},
      {"CastLike", cast_like},
      {"Ceil", direct<Ceil>},
      {"Celu", celu},
      {"Clip", clip},
      {"Cos", direct<Cos>},
      {"Cosh", direct<Cosh>},
      {"Div", direct<Divide>},
      {"Dropout", dropout},
      {"Elu", elu},
      {"Equal", direct<Equal>},
      {"Erf", direct<Erf>},
      {"Exp", direct<Exp>},
      {"Floor", direct<Floor>},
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
      {"Max", variadic<Max>},
      {"Mean", mean},
      {"Min", variadic<Min>},
      {"Mish", mish},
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
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", direct<Sigmoid>},
      {"Sign", direct<Sign>},
      {"Sin", direct<Sin>},
      {"Sinh", direct<Sinh>},
      {"Softplus", direct<Softplus>},
      {"Softsign", softsign},
      {"Sqrt", direct<Sqrt>},
      {"Sub", direct<Subtract>},
      {"Sum", variadic<Add>},
      {"Swish", swish},
      {"Tan", direct<Tan>},
      {"Tanh", direct<Tanh>},
      {"ThresholdedRelu", thresholded_relu},
      {"Where", direct<Where>},
      {"Xor", direct<Xor>},
  };
}

}  // namespace graven::importer
