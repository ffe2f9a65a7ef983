#include <numbers>

#include "opr/gradients/rules.h"

namespace graven::opr {
namespace {

using enum ElemwiseMode;

Var less(Term a, Term b) {
  return elemwise(Less, {a, b});
}

Var both(Var a, Var b) {
  return elemwise(And, {a, b});
}

// Of x * sigmoid(u).
Var gated_slope(Var x, Var u, Term du) {
  const Var gate = sigmoid(u);
  return gate + elemwise(Multiply, {x * gate * (1.0 - gate), du});
}

// Empty where it is 0 everywhere.
Var slope(ElemwiseMode mode, Var x, Var y) {
  using namespace std::numbers;
  switch (mode) {
    case Abs: return elemwise(Sign, {x});
    case Reciprocal: return -(y * y);
    case Sqrt: return 0.5 / y;
    case Exp: return y;
    case Expm1: return y + 1.0;
    case Log: return 1.0 / x;
    case Erf: return exp(-(x * x)) * (2 * inv_sqrtpi);
    case Sin: return elemwise(Cos, {x});
    case Cos: return -elemwise(Sin, {x});
    case Tan: return 1.0 + y * y;
    case Asin: return 1.0 / sqrt(1.0 - x * x);
    case Acos: return -1.0 / sqrt(1.0 - x * x);
    case Atan: return 1.0 / (1.0 + x * x);
    case Sinh: return elemwise(Cosh, {x});
    case Cosh: return elemwise(Sinh, {x});
    case Tanh: return 1.0 - y * y;
    case Asinh: return 1.0 / sqrt(x * x + 1.0);
    case Acosh: return 1.0 / sqrt(x * x - 1.0);
    case Atanh: return 1.0 / (1.0 - x * x);
    case Sigmoid: return y * (1.0 - y);
    case Softplus: return sigmoid(x);
    case HardSwish: return where(less(x, 3.0), where(less(-3.0, x), x / 3.0 + 0.5, 0.0), 1.0);
    case Silu: return gated_slope(x, x, 1.0);
    case Gelu: return 0.5 + 0.5 * elemwise(Erf, {x / sqrt2}) + x * exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
    case GeluTanh: {
      constexpr double kFactor = 2 * sqrt2 * inv_sqrtpi;
      constexpr double kCubic = 0.044715 * kFactor;
      return gated_slope(x, x * (kFactor + kCubic * x * x), kFactor + 3 * kCubic * x * x);
    }
    case Sign:
    case Floor:
    case Ceil:
    case Round: return {};
    default: fail("the mode {} has no gradient", EnumNameElemwiseMode(mode));
  }
}

Vars split_by(Var to_second, Var dy) {
  return {where(to_second, 0.0, dy), where(to_second, dy, 0.0)};
}

// A constant exponent of 0, and a base of 0, have slopes of 0 that the formulas miss.
Vars power(Var a, Var b, Var y, Var dy) {
  const Var base_slope = where(elemwise(Equal, {b, 0.0}), 0.0, b * elemwise(Power, {a, b - 1.0}));
  return {dy * base_slope, dy * where(elemwise(Equal, {a, 0.0}), 0.0, y * log(a))};
}

// In the shape of the result. A tie goes to the first operand.
Vars unreduced(ElemwiseMode mode, const Vars& x, Var y, Var dy) {
  switch (mode) {
    case Add: return {dy, dy};
    case Subtract: return {dy, -dy};
    case Negate: return {-dy};
    case Multiply: return {dy * x[1], dy * x[0]};
    case Divide: return {dy / x[1], -(dy / x[1] * y)};
    case Power: return power(x[0], x[1], y, dy);
    case Max: return split_by(less(x[0], x[1]), dy);
    case Min: return split_by(less(x[1], x[0]), dy);
    case Modulo:
    case Remainder: return {dy, dy * elemwise(Round, {(y - x[0]) / x[1]})};
    case Relu: return {where(less(0.0, y), dy, 0.0)};
    case LeakyRelu: return {where(less(0.0, x[0]), dy, dy * x[1]), dy * elemwise(Min, {x[0], 0.0})};
    case Clip: {
      const Vars upper = split_by(less(x[2], elemwise(Max, {x[0], x[1]})), dy);
      const Vars lower = split_by(less(x[0], x[1]), upper[0]);
      return {lower[0], lower[1], upper[1]};
    }
    case HardSigmoid: {
      const Var inner = where(both(less(0.0, y), less(y, 1.0)), dy, 0.0);
      return {inner * x[1], inner * x[0], inner};
    }
    case Where: return {{}, where(x[0], dy, 0.0), where(x[0], 0.0, dy)};
    default: {
      const Var factor = slope(mode, x[0], y);
      return {factor ? dy * factor : Var()};
    }
  }
}

Vars one_step(const Node& node, const Vars& dy) {
  Vars dx = unreduced(node.as<Elemwise>()->mode, node.inputs, node.output(), dy[0]);
  for (size_t index = 0; index < dx.size(); ++index) {
    if (dx[index]) dx[index] = sum_to(dx[index], node.inputs[index].shape());
  }
  return dx;
}

Vars program(const Node& node, const Vars& dy) {
  Vars values = node.inputs;
  for (const schema::Instruction& step : node.as<FusedElemwise>()->program) {
    Vars operands{values[step.a()], values[step.b()], values[step.c()]};
    operands.resize(signature(step.mode()).arity);
    values.push_back(apply<Elemwise>({.mode = step.mode()}, operands));
  }
  return through(broadcast_to(values.back(), node.output().shape()), node, dy);
}

Vars converted(const Node& node, const Vars& dy) {
  return {cast(dy[0], node.inputs[0].dtype())};
}

}  // namespace

GradientRules elemwise_gradients() {
  return {{Elemwise::name, one_step}, {FusedElemwise::name, program}, {Cast::name, converted}};
}

}  // namespace graven::opr
