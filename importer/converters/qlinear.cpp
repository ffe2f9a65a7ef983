// The QLinear operators of ONNX and of ONNX Runtime are spelled out in floats, between Dequantize and
// Quantize. A pass lowers them like any such graph.
#include <algorithm>

#include "importer/converters/linear.h"
#include "importer/converters/quantization.h"
#include "opr/checks.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/normalization.h"
#include "opr/quantization.h"

namespace graven::importer {
namespace {

Var float_input(NodeContext& node, size_t index) {
  return opr::cast(node.input(index), DType::Float32);
}

// From the inputs (integers, scale, zero point) that start at `first`.
Var dequantized(NodeContext& node, size_t first, int64_t axis = 1) {
  const Var x = node.input(first);
  return opr::dequantize({x, spread(float_input(node, first + 1), x, axis),
                          spread(zero_point_or_zero(node, first + 2, x.dtype()), x, axis)});
}

// To the inputs (scale, zero point) that start at `first`.
Vars quantized(NodeContext& node, Var y, size_t first, int64_t axis = 1) {
  const Var zero_point = zero_point_or_zero(node, first + 1, node.input(0).dtype());
  return {opr::quantize(y, spread(float_input(node, first), y, axis), spread(zero_point, y, axis)).integers};
}

// A bias counts steps of the product of the two operands.
Var dequantized_bias(NodeContext& node, size_t index) {
  return float_input(node, index) * (float_input(node, 1) * float_input(node, 4));
}

Vars conv(NodeContext& node) {
  Vars inputs{dequantized(node, 0), dequantized(node, 3, 0)};
  if (node.has_input(8)) inputs.push_back(opr::per_channel(dequantized_bias(node, 8), inputs[0].rank()));
  return quantized(node, opr::conv_bias(inputs, convolution_param(node)), 6);
}

Vars matmul(NodeContext& node) {
  return quantized(node, node.convert_as("MatMul", {dequantized(node, 0, -2), dequantized(node, 3, -1)}), 6,
                   -2);
}

// Unlike Gemm's, its alpha scales the bias too.
Vars gemm(NodeContext& node) {
  Vars inputs{dequantized(node, 0), dequantized(node, 3, node.flag("transB") ? 0 : 1)};
  if (node.has_input(6)) inputs.push_back(dequantized_bias(node, 6) * node.real("alpha", 1));
  const Var y = node.convert_as("Gemm", inputs);
  return node.has_input(7) ? quantized(node, y, 7) : Vars{y};
}

Vars unary(NodeContext& node, std::string_view op_type) {
  return quantized(node, node.convert_as(op_type, {dequantized(node, 0)}), 3);
}

Vars binary(NodeContext& node, std::string_view op_type) {
  return quantized(node, node.convert_as(op_type, {dequantized(node, 0), dequantized(node, 3)}), 6);
}

Vars pool(NodeContext& node, std::string_view op_type) {
  if (!node.flag("channels_last")) return unary(node, op_type);
  const Var x = dequantized(node, 0);
  opr::require_rank(x.type(), 3, kMaxRank, "the input");
  Axes there = all_axes(x.rank());
  Axes back = there;
  std::rotate(there.begin() + 1, there.end() - 1, there.end());
  std::rotate(back.begin() + 1, back.begin() + 2, back.end());
  return quantized(node, opr::transpose(node.convert_as(op_type, {opr::transpose(x, there)}), back), 3);
}

Vars softmax(NodeContext& node) {
  const auto opset = node.required<int64_t>("opset");
  return quantized(node, node.convert_as("Softmax", {dequantized(node, 0)}, opset), 3);
}

Vars concat(NodeContext& node) {
  Vars inputs;
  for (size_t first = 2, count = node.inputs().size(); first < count; first += 3)
    inputs.push_back(dequantized(node, first));
  return quantized(node, node.convert_as("Concat", inputs), 0);
}

Vars where(NodeContext& node) {
  return quantized(node,
                   node.convert_as("Where", {node.input(0), dequantized(node, 1), dequantized(node, 4)}), 7);
}

}  // namespace

Converters qlinear_converters() {
  return {
      {"QLinearConv", conv},
      {"QLinearMatMul", matmul},
      {"com.microsoft.QGemm", gemm},
      {"com.microsoft.QLinearAdd", [](NodeContext& node) { return binary(node, "Add"); }},
      {"com.microsoft.QLinearAveragePool", [](NodeContext& node) { return pool(node, "AveragePool"); }},
      {"com.microsoft.QLinearConcat", concat},
      {"com.microsoft.QLinearGlobalAveragePool",
       [](NodeContext& node) { return pool(node, "GlobalAveragePool"); }},
      {"com.microsoft.QLinearLeakyRelu", [](NodeContext& node) { return unary(node, "LeakyRelu"); }},
      {"com.microsoft.QLinearMul", [](NodeContext& node) { return binary(node, "Mul"); }},
      {"com.microsoft.QLinearSigmoid", [](NodeContext& node) { return unary(node, "Sigmoid"); }},
      {"com.microsoft.QLinearSoftmax", softmax},
      {"com.microsoft.QLinearWhere", where},
  };
}

}  // namespace graven::importer
