// Only rules that hold for infinities, NaN and the sign of zero too: x * 0 is not 0, and x + 0 is not x.
#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "passes/formula.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

using enum ElemwiseMode;

// x <mode> number.
Var with_number(ElemwiseMode mode, Var x, double number) {
  const bool is_exact = !is_float(x.dtype());
  switch (mode) {
    case Add: return number == 0 && (is_exact || std::signbit(number)) ? x : Var();
    case Subtract: return number == 0 && !std::signbit(number) ? x : Var();
    case Multiply: return number == 1 ? x : Var();
    case Divide: return number == 1 ? x : has_exact_reciprocal(number, x.dtype()) ? x * (1 / number) : Var();
    case Power:
      if (number == 3) {
        const Var wide = is_narrow_float(x.dtype()) ? opr::cast(x, DType::Float32) : x;
        return opr::cast(wide * wide * wide, x.dtype());
      }
      return number == 1 ? x : number == 2 ? x * x : Var();
    case Max: return number == 0 && !std::signbit(number) ? opr::relu(x) : Var();
    case Min: return is_elemwise(x, Relu) && !is_exact ? opr::clip(x.node->inputs[0], 0, number) : Var();
    default: return {};
  }
}

// The gate of Mish, with one exponential in place of two and a logarithm. Nothing in it overflows or cancels.
Var tanh_of_softplus(Var x) {
  const Var sigmoid = opr::sigmoid(x);
  const Var numerator = sigmoid * (2.0 - sigmoid);
  return numerator / (2.0 - numerator);
}

Var simplify(ElemwiseMode mode, const Vars& inputs) {
  const Var x = inputs[0];
  if (inputs.size() == 2) {
    if (const auto number = scalar_of(inputs[1])) return with_number(mode, x, *number);
    const auto number = signature(mode).commutes ? scalar_of(x) : std::nullopt;
    return number ? with_number(mode, inputs[1], *number) : Var();
  }
  switch (mode) {
    case Negate:
    case Not: return is_elemwise(x, mode) ? x.node->inputs[0] : Var();
    case Abs:
    case Relu: return is_elemwise(x, mode) ? x : Var();
    case Tanh:
      return is_elemwise(x, Softplus) && !is_narrow_float(x.dtype()) ? tanh_of_softplus(x.node->inputs[0])
                                                                     : Var();
    case Where:
      if (const auto condition = scalar_of(x)) return inputs[*condition != 0 ? 1 : 2];
      return is_elemwise(x, Not) ? opr::where(x.node->inputs[0], inputs[2], inputs[1]) : Var();
    default: return {};
  }
}

bool holds_every(DType wide, DType narrow) {
  if (narrow == DType::Bool) return true;
  return size_of(wide) > size_of(narrow) && (is_float(wide) || !is_float(narrow));
}

// A cast to a wider type and back.
Var undo_cast(Var x, DType dtype) {
  if (!x.node->is<opr::Cast>()) return {};
  const Var original = x.node->inputs[0];
  return original.dtype() == dtype && holds_every(x.dtype(), dtype) ? original : Var();
}

}  // namespace

GraphPtr simplify_arithmetic(const Graph& graph) {
  return rewrite(graph, [](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    Var simpler;
    if (const auto* param = node.as<opr::Elemwise>()) simpler = simplify(param->mode, inputs);
    if (const auto* param = node.as<opr::Cast>()) simpler = undo_cast(inputs[0], param->dtype);
    // The operand that is dropped may have decided the shape.
    return simpler && simpler.type() == node.output().type() ? simpler : Var();
  });
}

}  // namespace graven::passes
