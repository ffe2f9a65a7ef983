// Operators with 8-bit weights and float results.
#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/quantization.h"

namespace graven::importer::microsoft {
namespace {

Var scalar_if_single(Var x) {
  return product(x.shape()) == 1 ? opr::reshape(x, {}) : x;
}

// A vector of scales is per column of the result.
Var joint_scale(Var a_scale, Var b_scale) {
  return scalar_if_single(float16_to_float32(a_scale)) * scalar_if_single(float16_to_float32(b_scale));
}

Vars matmul_integer_to_float(NodeContext& node) {
  const Var y = scaled_integer_product(node, node.input(0), node.input(1), optional_input(node, 4),
                                       optional_input(node, 5), joint_scale(node.input(2), node.input(3)));
  return {plus_input(opr::cast(y, node.input(2).dtype()), node, 6)};
}

Vars dynamic_quantize_matmul(NodeContext& node) {
  const Vars a = standard_operator(node, "DynamicQuantizeLinear", {node.input(0)});
  const Var y = scaled_integer_product(node, a[0], node.input(1), a[2], optional_input(node, 3),
                                       joint_scale(a[1], node.input(2)));
  return {plus_input(y, node, 4)};
}

// From (directions, inputs, gates), with a scale per direction or per direction and gate, to LSTM's layout.
Var lstm_weights(NodeContext& node, size_t index, size_t scale_index) {
  const Var w = node.input(index);
  opr::require_rank(w.type(), 3, 3, "W or R");
  const auto per_gate = [&](size_t input) { return opr::reshape(node.input(input), {w.shape()[0], -1, 1}); };
  return opr::dequantize({opr::transpose(w, {0, 2, 1}), per_gate(scale_index), per_gate(scale_index + 1)});
}

// The input and the state stay float32, where ONNX Runtime rounds them to 8 bits at each step.
Vars dynamic_quantize_lstm(NodeContext& node) {
  Vars inputs{node.input(0), lstm_weights(node, 1, 8), lstm_weights(node, 2, 10)};
  for (size_t index = inputs.size(); index < 8; ++index) inputs.push_back(optional_input(node, index));
  const Attributes& attributes = node.source().attributes;
  for (const auto& [name, value] : attributes) node.ignore(name);  // LSTM reads them, or refuses them.
  return standard_operator(node, "LSTM", std::move(inputs), attributes);
}

}  // namespace

Converters dynamic_quantization_converters() {
  return {{"com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm},
          {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
          {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float}};
}

}  // namespace graven::importer::microsoft
