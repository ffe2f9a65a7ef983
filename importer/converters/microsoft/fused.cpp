// Operators that ONNX Runtime's optimiser makes of a few standard ones. They are spelled out again, for our
// own passes to fuse.
#include <algorithm>
#include <map>

#include "importer/converters/linear.h"
#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"

namespace graven::importer::microsoft {
namespace {

template <ElemwiseMode kMode>
Vars gelu(NodeContext& node) {
  return {opr::elemwise(kMode, {plus_input(node.input(0), node, 1)})};
}

Vars quick_gelu(NodeContext& node) {
  return standard_operator(node, "Swish", {node.input(0)}, {{"alpha", node.real("alpha", 1.702F)}});
}

// With the flag, the rows of each matrix lie along the first axis.
Var with_batch_first(NodeContext& node, Var x, std::string_view flag) {
  if (!node.flag(flag)) return x;
  opr::require_rank(x.type(), 3, kMaxRank, "an operand whose batch is transposed");
  Axes order = all_axes(x.rank());
  std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  return opr::transpose(x, order);
}

Vars matmul_in_steps(NodeContext& node) {
  const Var a = with_batch_first(node, node.input(0), "transBatchA");
  const Var b = with_batch_first(node, node.input(1), "transBatchB");
  const opr::MatMul::Param param{.transpose_a = node.flag("transA") && a.rank() > 1,
                                 .transpose_b = node.flag("transB") && b.rank() > 1};
  const Var y = product_of_matrices_or_vectors(
      a, b, [&](Var left, Var right) { return opr::matmul(left, right, param); });
  const double alpha = node.real("alpha", 1);
  return {alpha == 1 ? y : y * alpha};
}

Vars fused_matmul(NodeContext& node) {
  return node.real("alpha", 1) == 1 ? matmul_in_steps(node) : in_float32<matmul_in_steps>(node);
}

using Names = std::vector<std::string>;

// The attributes of an activation, in the order in which FusedConv lists them.
const Names& attributes_of(const std::string& activation) {
  static const std::map<std::string, Names> kActivations{{"Clip", {"min", "max"}},
                                                         {"Elu", {"alpha"}},
                                                         {"HardSigmoid", {"alpha", "beta"}},
                                                         {"HardSwish", {}},
                                                         {"LeakyRelu", {"alpha"}},
                                                         {"Relu", {}},
                                                         {"Selu", {"alpha", "gamma"}},
                                                         {"Sigmoid", {}},
                                                         {"Softplus", {}},
                                                         {"Softsign", {}},
                                                         {"Tanh", {}},
                                                         {"ThresholdedRelu", {"alpha"}}};
  require(kActivations.contains(activation), "the activation '{}' is not supported", activation);
  return kActivations.at(activation);
}

Vars fused_gemm(NodeContext& node) {
  const Var y = find_converter("Gemm")->convert(node)[0];
  const std::string activation = node.text("activation", "");
  if (activation.empty()) return {y};
  Attributes attributes;
  for (const std::string& name : attributes_of(activation)) {
    if (const auto value = node.attribute<double>("activation_" + name)) attributes[name] = *value;
  }
  return standard_operator(node, activation, {y}, std::move(attributes));
}

Vars fused_conv(NodeContext& node) {
  const Var y = plus_input(find_converter("Conv")->convert(node)[0], node, 3);
  const std::string activation = node.text("activation", "");
  if (activation.empty()) return {y};
  const Names& names = attributes_of(activation);
  const auto values =
      node.attribute<std::vector<double>>("activation_params").value_or(std::vector<double>());
  require(values.size() == names.size(), "{} takes {} activation_params, not {}", activation, names.size(),
          values.size());
  Attributes attributes;
  for (size_t index = 0; index < names.size(); ++index) attributes[names[index]] = values[index];
  return standard_operator(node, activation, {y}, std::move(attributes));
}

}  // namespace

Converters fused_converters() {
  return {{"com.microsoft.BiasGelu", gelu<ElemwiseMode::Gelu>},
          {"com.microsoft.FastGelu", gelu<ElemwiseMode::GeluTanh>},
          {"com.microsoft.FusedConv", fused_conv},
          {"com.microsoft.FusedGemm", fused_gemm},
          {"com.microsoft.FusedMatMul", fused_matmul},
          {"com.microsoft.Gelu", gelu<ElemwiseMode::Gelu>},
          {"com.microsoft.QuickGelu", quick_gelu}};
}

}  // namespace graven::importer::microsoft
