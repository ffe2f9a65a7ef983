#include "passes/quantized_node.h"

#include <algorithm>

#include "opr/elemwise.h"
#include "passes/formula.h"

namespace graven::passes {
namespace {

using schema::ActivationKind;
using schema::QuantizedParam;

std::optional<std::pair<double, double>> as_clamp(const schema::Activation& activation) {
  if (activation.kind() == ActivationKind::Relu) return std::pair(0.0, double{INFINITY});
  if (activation.kind() == ActivationKind::Clip && activation.alpha() <= activation.beta())
    return std::pair(activation.alpha(), activation.beta());
  return std::nullopt;
}

}  // namespace

std::optional<schema::Quantization> constant_quantization(const Vars& inputs) {
  const std::optional<double> scale = scalar_of(inputs[1]);
  const std::optional<double> zero_point = scalar_of(inputs[2]);
  if (!scale || !zero_point) return std::nullopt;
  const schema::Quantization quantization(static_cast<float>(*scale), static_cast<int32_t>(*zero_point));
  return opr::is_valid(quantization, inputs[2].dtype()) ? std::optional(quantization) : std::nullopt;
}

std::optional<QuantizedVar> integers_behind(Var value) {
  const auto quantization =
      value.node->is<opr::Dequantize>() ? constant_quantization(value.node->inputs) : std::nullopt;
  return quantization ? std::optional(QuantizedVar{value.node->inputs[0], *quantization}) : std::nullopt;
}

QuantizedNode::QuantizedNode(const OperatorType& type, QuantizedParam param, Vars inputs, Origin origin)
    : type_(&type), param_(std::move(param)), inputs_(std::move(inputs)), origin_(std::move(origin)) {
  param_.dtype = DType::Float32;
}

std::optional<QuantizedNode> QuantizedNode::making(const Rewriter& rewriter, Var source) {
  const auto copy_of = [&](Var original) -> std::optional<QuantizedNode> {
    const Node& node = *rewriter[original].node;
    if (rewriter.use_count(original) != 1 || !node.param.is<QuantizedParam>()) return std::nullopt;
    return QuantizedNode(*node.type, node.param.as<QuantizedParam>(), node.inputs, node.origin);
  };
  const Var value = rewriter[source];
  if (value.dtype() != DType::Float32) return std::nullopt;
  const std::optional<QuantizedVar> x = integers_behind(value);
  if (!x) return copy_of(source);

  // The quantisation that an operator gave its sum can be a step within it.
  if (rewriter.use_count(source) == 1 && source.node->is<opr::Dequantize>()) {
    std::optional<QuantizedNode> maker = copy_of(source.node->inputs[0]);
    if (maker && maker->is_bare_sum() && are_same(maker->param_.y, x->quantization)) {
      const int shift = lowest_quantized(DType::Int8) - lowest_quantized(x->integers.dtype());
      maker->param_.rounded = {x->quantization.scale(), x->quantization.zero_point() + shift};
      return maker;
    }
  }
  QuantizedParam param;
  param.x = x->quantization;
  QuantizedNode fresh(kOperatorType<opr::QuantizedAdd>, param, {x->integers});
  fresh.is_new_ = true;
  return fresh;
}

bool QuantizedNode::is_bare_sum() const {
  return param_.rounded.scale() == 0 && !has_addend() && param_.activation.kind() == ActivationKind::Identity;
}

bool QuantizedNode::scale(Var factor_per_channel) {
  if (!has_weights() || !is_bare_sum()) return false;
  inputs_[2] = inputs_[2] * factor_per_channel;
  return true;
}

bool QuantizedNode::add(Var addend) {
  if (has_addend() || param_.activation.kind() != ActivationKind::Identity) return false;
  const std::optional<QuantizedVar> z = integers_behind(addend);
  if (z) param_.z = z->quantization;
  inputs_.push_back(z ? z->integers : addend);
  return true;
}

bool QuantizedNode::activate(const schema::Activation& activation) {
  if (param_.activation.kind() == ActivationKind::Identity) {
    param_.activation = activation;
    return true;
  }
  const auto first = as_clamp(param_.activation);
  const auto second = as_clamp(activation);
  if (!first || !second) return false;
  const auto [low, high] = *second;
  param_.activation = {ActivationKind::Clip, std::clamp(first->first, low, high),
                       std::clamp(first->second, low, high)};
  return true;
}

void QuantizedNode::quantize(schema::Quantization quantization, DType dtype) {
  param_.y = quantization;
  param_.dtype = dtype;
}

Var QuantizedNode::build(Rewriter& rewriter) {
  return rewriter.fuse({type_, std::move(param_), std::move(inputs_), {}, {}, std::move(origin_)});
}

}  // namespace graven::passes
