#include "importer/phase.h"

#include <bit>

#include "opr/elemwise.h"
#include "opr/fourier.h"
#include "opr/layout.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;

// Empty unless `result` is computed in this mode.
Var operand(Var result, ElemwiseMode mode, size_t index) {
  const auto* param = result ? result.node->as<opr::Elemwise>() : nullptr;
  return param != nullptr && param->mode == mode ? result.node->inputs[index] : Var();
}

bool is_zero(Var var) {
  return var.constant() && var.constant().count() == 1 && var.constant().to_vector<double>()[0] == 0;
}

// Whether `var` holds numbers from a transform whose length is fixed, and no power of two.
bool is_rounded_by_onnx_runtime(Var var) {
  const Node* node = var.node;
  while (node->inputs.size() == 1 && (node->type->traits.only_moves || node->is<opr::Cast>()))
    node = node->inputs[0].node;
  if (!node->is<opr::STFT>() && !node->is<opr::DFT>()) return false;
  const Dim length = node->is<opr::STFT>() ? node->inputs[1].shape()[0] : node->dims[0];
  return length.is_constant() && !std::has_single_bit(static_cast<uint64_t>(length.value()));
}

}  // namespace

Var condition_for_phase(Var condition, Var if_true, Var if_false) {
  const Var angle = operand(if_true, Add, 0);
  const Var y = operand(operand(angle, Atan, 0), Divide, 0);
  if (!y || operand(if_false, Subtract, 0) != angle || operand(condition, Less, 1) != y) return condition;
  const Var bound = operand(condition, Less, 0);
  return is_zero(bound) && is_rounded_by_onnx_runtime(y) ? opr::elemwise(LessEqual, {bound, y}) : condition;
}

}  // namespace graven::importer
