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

std::optional<schema::Quantization> constant_levels(const Vars& inputs) {
  const std::optional<double> scale = scalar_of(inputs[1]);
  const std::optional<double> zero_point = scalar_of(inputs[2]);
  if (!scale || !zero_point) return std::nullopt;
  const schema::Quantization levels(static_cast<float>(*scale), static_cast<int32_t>(*zero_point));
  return opr::is_valid(levels, inputs[2].dtype()) ? std::optional(levels) : std::nullopt;
}

std::optional<Levels> levels_behind(Var value) {
  const auto levels = value.node->is<opr::Dequantize>() ? constant_levels(value.node->inputs) : std::nullopt;
  return levels ? std::optional(Levels{value.node->inputs[0], *levels}) : std::nullopt;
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
  const std::optional<Levels> x = levels_behind(value);
  if (!x) return copy_of(source);

  // The levels that an operator gave its sum can be a step within it.
  if (rewriter.use_count(source) == 1 && source.node->is<opr::Dequantize>()) {
    std::optional<QuantizedNode> maker = copy_of(source.node->inputs[0]);
    if (maker && maker->is_bare_sum() && are_same(maker->param_.y, x->levels)) {
      const int shift = lowest_level(DType::Int8) - lowest_level(x->integers.dtype());
      maker->param_.rounded = {x->levels.scale(), x->levels.zero_point() + shift};
      return maker;
    }
  }
  QuantizedParam param;
  param.x = x->levels;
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
  const std::optional<Levels> z = levels_behind(addend);
  if (z) param_.z = z->levels;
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

void QuantizedNode::quantize(schema::Quantization levels, DType dtype) {
  param_.y = levels;
  param_.dtype = dtype;
}

Var QuantizedNode::build(Rewriter& rewriter) {
  return rewriter.fuse({type_, std::move(param_), std::move(inputs_), {}, {}, std::move(origin_)});
}

}  // namespace graven::passes
