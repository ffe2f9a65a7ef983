// A mixture of experts, with float weights or quantised ones.
#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
#include "opr/block_quantization.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/linear_algebra.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "opr/selection.h"

namespace graven::importer::microsoft {
namespace {

using enum ElemwiseMode;

enum Input : size_t { Tokens, RouterLogits };
enum Layer : size_t { First, Second };

// From rows of x, and the experts that each selects, to (rows, selections, results), with the bias.
using Project = FunctionRef<Var(Layer layer, Var x, Var experts)>;

// The gates and the values alternate along the last axis.
Var swiglu(NodeContext& node, Var x) {
  require(node.integer("swiglu_fusion", 0) == 1, "swiglu is supported only with a swiglu_fusion of 1");
  const Dim size = floor_div(x.shape().back(), 2);
  const Var pairs = opr::reshape(x, {x.shape()[0], x.shape()[1], size, 2});
  const auto part = [&](int64_t index) { return opr::squeeze(opr::slice_axis(pairs, 3, index, 1), {3}); };
  Var gate = part(0), value = part(1);
  if (const std::optional<double> limit = node.attribute<double>("swiglu_limit")) {
    gate = opr::elemwise(Min, {gate, *limit});
    value = opr::clip(value, -*limit, *limit);
  }
  return gate * opr::sigmoid(gate * node.real("activation_alpha", 1)) *
         (value + node.real("activation_beta", 0));
}

Var activated(NodeContext& node, Var x) {
  refuse_flag(node, "swiglu_limit_after_activation");
  const std::string kind = node.text("activation_type", "relu");
  if (kind == "swiglu") return swiglu(node, x);
  refuse_flag(node, "swiglu_fusion");
  for (const char* name : {"activation_alpha", "activation_beta", "swiglu_limit"}) node.ignore(name);
  if (kind == "identity") return x;
  return opr::elemwise(
      node.choice<ElemwiseMode>("activation_type", {{"relu", Relu}, {"gelu", GeluTanh}, {"silu", Silu}}),
      {x});
}

Vars mix(NodeContext& node, Project project) {
  refuse_flag(node, "use_sparse_mixer");
  const Var tokens = node.input(Tokens);
  opr::require_rank(tokens.type(), 2, 3, "the input");
  opr::require_rank(node.input(RouterLogits).type(), 2, 2, "router_probs");
  const Dim size = tokens.shape().back();
  const Dim rows = product(Dims(tokens.shape().begin(), tokens.shape().end() - 1));
  const int64_t count = node.integer("k", 1);
  require(count > 0 && count <= INT32_MAX, "k is {}", count);

  const Var logits =
      opr::reshape(float16_to_float32(node.input(RouterLogits)), {rows, node.input(RouterLogits).shape()[1]});
  const Vars best = opr::top_k(logits, count);
  const Var experts = best[1];
  const Var shares = node.flag("normalize_routing_weights")
                         ? opr::softmax(best[0])
                         : opr::gather_elements(opr::softmax(logits), experts, 1);

  const Var hidden =
      activated(node, project(First, opr::reshape(float16_to_float32(tokens), {rows, size}), experts));
  const Var results = project(Second, opr::reshape(hidden, {rows * count, hidden.shape().back()}),
                              opr::reshape(experts, {rows * count, 1}));
  const Var y = opr::sum(opr::reshape(results, {rows, count, size}) * opr::unsqueeze(shares, {2}), {1});
  return {opr::cast(opr::reshape(y, tokens.shape()), tokens.dtype())};
}

Var plus_bias(Var y, NodeContext& node, size_t index, Var experts) {
  if (!node.has_input(index)) return y;
  opr::require_shape(node.input(index).type(), {node.input(RouterLogits).shape()[1], y.shape()[2]}, "a bias");
  return y + float16_to_float32(opr::gather(node.input(index), experts));
}

Vars mixture(NodeContext& node) {
  constexpr size_t kWeights[] = {2, 4}, kBias[] = {3, 5};
  refuse_input(node, 6, "fc3_experts_weights");
  refuse_inputs_after(node, kBias[Second]);
  return mix(node, [&](Layer layer, Var x, Var experts) {
    const Var w = float16_to_float32(node.input(kWeights[layer]));
    return plus_bias(apply<opr::GroupedMatMul>({.transpose_b = true}, {x, w, experts}), node, kBias[layer],
                     experts);
  });
}

// Without a block size, each row has one scale.
opr::BlockQuantizedMatrix quantized_experts(NodeContext& node, Layer layer, int64_t depth) {
  constexpr size_t kCodes[] = {2, 5}, kScales[] = {3, 6}, kZeroPoints[] = {11, 12};
  const int64_t block_size = node.integer("block_size", 0);
  const schema::BlockQuantizedParam format{
      .bits = node.integer(fmt::format("fc{}_expert_weight_bits", layer + 1),
                           node.integer("expert_weight_bits", 4)),
      .block_size = block_size > 0 ? block_size : depth,
      .may_round_x = may_round_x(node)};
  opr::check_block_format(format);
  const Var codes = node.input(kCodes[layer]);
  opr::require_rank(codes.type(), 3, 3, "a tensor of weights");
  const int64_t experts = codes.shape()[0].value(), n = codes.shape()[1].value();
  const int64_t rows = element_count(Shape{experts, n}), blocks = ceil_div(depth, format.block_size);
  opr::require_shape(codes.type(), {node.input(RouterLogits).shape()[1], n, depth * format.bits / 8},
                     "a tensor of weights");
  opr::BlockQuantizedMatrix w{format,
                              opr::reshape(codes, {rows, blocks, format.block_size * format.bits / 8}),
                              opr::reshape(float16_to_float32(node.input(kScales[layer])), {rows, blocks})};
  if (node.has_input(kZeroPoints[layer])) {
    const Shape lines = block_size > 0 ? Shape{rows, blocks} : Shape{experts, n};
    w.zero_points = opr::constant(
        node.graph(), unpacked(node, kZeroPoints[layer], format.bits, lines).reshaped({rows, blocks}));
  }
  return w;
}

Vars quantized_mixture(NodeContext& node) {
  constexpr size_t kBias[] = {4, 7};
  node.choice<bool>("quant_type", {{"int", true}});
  // By default the layout is that of the execution provider, which a file does not name. CUDA's takes no
  // float32.
  const int64_t layout = node.integer("weights_prepacked", -1);
  require(layout == 0 || (layout == -1 && node.input(Tokens).dtype() == DType::Float32),
          "its weights may be packed for CUDA; give the model builder '-e cpu', or qmoe_weights_prepacked=0");
  for (const size_t index : {8, 9, 10}) refuse_input(node, index, "fc3_experts_weights");
  refuse_inputs_after(node, 12);
  return mix(node, [&](Layer layer, Var x, Var experts) {
    const opr::BlockQuantizedMatrix w = quantized_experts(node, layer, x.shape()[1].value());
    const Var y = opr::block_quantized_grouped_matmul(x, w, experts, node.input(RouterLogits).shape()[1]);
    return plus_bias(y, node, kBias[layer], experts);
  });
}

// Adds a shared expert.
Vars gated_add(NodeContext& node) {
  refuse_input(node, 3, "gate_weight");
  return {node.input(0) + node.input(1) * node.input(2)};
}

}  // namespace

Converters expert_converters() {
  return {{"com.microsoft.GatedAdd", gated_add},
          {"com.microsoft.MoE", mixture},
          {"com.microsoft.QMoE", quantized_mixture}};
}

}  // namespace graven::importer::microsoft
