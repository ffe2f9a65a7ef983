// Each of these activations is a polynomial in x and in a gate, which is a function of a polynomial in x.
#include <numbers>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "passes/formula.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

using enum ElemwiseMode;

struct Spelling {
  ElemwiseMode activation;
  Formula result;  // In x and the gate y.
  ElemwiseMode gate;
  Formula argument;  // Of the gate, in x.
  std::vector<double> gate_constants;
};

const std::vector<Spelling>& spellings() {
  using std::numbers::pi, std::numbers::sqrt2;
  static const Formula x = Formula::x();
  static const Formula y = Formula::y();
  static const std::vector<Spelling> table{
      {Silu, x * y, Sigmoid, x},
      {Gelu, 0.5 * x * (1 + y), Erf, x * (1 / sqrt2)},
      {GeluTanh, 0.5 * x * (1 + y), Tanh, std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)},
      {HardSwish, x * y, HardSigmoid, x, {1.0 / 6, 0.5}},
      {HardSwish, x * y * (1.0 / 6), Clip, x + 3, {0, 6}},
  };
  return table;
}

bool is_gate_of(const Spelling& spelling, Var gate) {
  if (!is_elemwise(gate, spelling.gate)) return false;
  return std::ranges::equal(
      std::span(gate.node->inputs).subspan(1), spelling.gate_constants, [](Var operand, double expected) {
        return nearly_equal(scalar_of(operand).value_or(NAN), expected, operand.dtype());
      });
}

Var gated_activation(Var result, Var gate, const Vars& unknowns) {
  for (const Spelling& spelling : spellings()) {
    if (!is_gate_of(spelling, gate)) continue;
    for (Var x : unknowns) {
      if (x.type() == result.type() && computes(result, spelling.result, x, gate) &&
          computes(gate.node->inputs[0], spelling.argument, x)) {
        return opr::elemwise(spelling.activation, {x});
      }
    }
  }
  return {};
}

// x * sigmoid(a * x), which stands in for GELU in CLIP. Its two factors can then move into weights.
Var scaled_silu(Var result, Var gate, const Vars& unknowns) {
  if (!is_elemwise(gate, Sigmoid)) return {};
  const Var argument = gate.node->inputs[0];
  for (Var x : unknowns) {
    if (x.type() != result.type() || argument.type() != result.type()) continue;
    const double slope = Formula::of(argument, x).value_or(0).coefficient(1);
    if (slope > 1 && slope <= 2 && computes(argument, slope * Formula::x(), x) &&
        computes(result, Formula::x() * Formula::y(), x, gate))
      return opr::elemwise(Silu, {argument}) * (1 / slope);
  }
  return {};
}

// clip(a * x + b, 0, top) / top.
Var hard_sigmoid(Var result, Var gate) {
  if (!is_elemwise(gate, Clip) || scalar_of(gate.node->inputs[1]) != 0) return {};
  const double top = scalar_of(gate.node->inputs[2]).value_or(0);
  if (!(top > 0) || !computes(result, Formula::x() * (1 / top), gate)) return {};
  const Var argument = gate.node->inputs[0];
  const Vars unknowns = unknowns_of(argument);
  for (Var x : Vars(unknowns.rbegin(), unknowns.rend() - 1)) {
    const Formula line = Formula::of(argument, x).value_or(0);
    const double slope = line.coefficient(1);
    const double offset = line.coefficient(0);
    if (slope != 0 && x.type() == result.type() && line.matches(slope * Formula::x() + offset, x.dtype())) {
      return opr::elemwise(HardSigmoid, {x, slope / top, offset / top});
    }
  }
  return {};
}

}  // namespace

GraphPtr recognize_activations(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (!node.is<opr::Elemwise>() || !is_float(node.output().dtype())) return {};
    const Var result = rewriter.graph().shallow_copy(node, inputs).output();
    const Vars unknowns = unknowns_of(result);
    for (Var gate : unknowns) {
      if (const Var found = gated_activation(result, gate, unknowns)) return found;
      if (const Var found = scaled_silu(result, gate, unknowns)) return found;
      if (const Var found = hard_sigmoid(result, gate)) return found;
    }
    return result;
  });
}

}  // namespace graven::passes
