#include "passes/linear_node.h"

#include "base/window.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"

namespace graven::passes {
namespace {

template <class P>
bool is_linear(const P& param) {
  return param.activation.kind() == schema::ActivationKind::Identity;
}

template <class P>
Param with_activation(const Param& param, const schema::Activation& activation) {
  P edited = param.as<P>();
  edited.activation = activation;
  return edited;
}

}  // namespace

LinearNode::LinearNode(const Node& node, size_t channel_axis, size_t weight_axis)
    : spec_(node), result_(node.output().type()), channel_axis_(channel_axis), weight_axis_(weight_axis) {
  if (node.is<opr::Convolution>()) spec_.type = &kOperatorType<opr::ConvBias>;
}

std::optional<LinearNode> LinearNode::feeding(const Rewriter& rewriter, const Node& consumer, size_t index) {
  const Var input = rewriter[consumer.inputs[index]];
  const Node& node = *input.node;
  if (rewriter.use_count(consumer.inputs[index]) != 1 || !is_float(input.dtype())) return std::nullopt;
  if (node.is<opr::Convolution>() || node.is<opr::ConvBias>()) {
    const auto& param = node.param.as<schema::ConvolutionParam>();
    if (is_linear(param)) return LinearNode(node, channel_axis(param.format, input.rank()), 0);
  } else if (const auto* param = node.as<opr::MatMul>(); param != nullptr && is_linear(*param)) {
    return LinearNode(node, input.rank() - 1, node.inputs[1].rank() - (param->transpose_b ? 2 : 1));
  }
  return std::nullopt;
}

bool LinearNode::is_per_channel(Var term) const {
  if (term.rank() > result_.rank() || !result_.shape[channel_axis_].is_constant()) return false;
  for (size_t axis = 0; axis < term.rank(); ++axis) {
    const size_t result_axis = axis + result_.rank() - term.rank();
    const Dim extent = term.shape()[axis];
    if (extent != 1 && (result_axis != channel_axis_ || extent != result_.shape[result_axis])) return false;
  }
  return true;
}

Var LinearNode::zero_bias() const {
  Shape shape(result_.rank(), 1);
  shape[channel_axis_] = result_.shape[channel_axis_].value();
  return opr::constant(weight().graph(), Tensor::filled({result_.dtype, shape}, 0));
}

void LinearNode::scale(Var factor) {
  Dims along_weight(weight().rank(), 1);
  along_weight[weight_axis_] = product(factor.shape());
  spec_.inputs[1] = weight() * opr::reshape(factor, along_weight);
  if (spec_.inputs.size() > 2) spec_.inputs[2] = spec_.inputs[2] * factor;
}

void LinearNode::add_bias(Var term) {
  if (spec_.inputs.size() > 2) {
    spec_.inputs[2] = spec_.inputs[2] + term;
  } else {
    // Kernels take a value for every channel.
    const bool is_full = product(term.shape()) == result_.shape[channel_axis_];
    spec_.inputs.push_back(is_full ? opr::with_rank(term, result_.rank()) : zero_bias() + term);
  }
}

bool LinearNode::add_residual(Var term) {
  if (has_residual() || term.type() != result_ || !result_.shape[channel_axis_].is_constant()) return false;
  if (spec_.inputs.size() == 2) spec_.inputs.push_back(zero_bias());
  spec_.inputs.push_back(term);
  return true;
}

void LinearNode::set_activation(const schema::Activation& activation) {
  spec_.param = spec_.param.is<schema::MatMulParam>()
                    ? with_activation<schema::MatMulParam>(spec_.param, activation)
                    : with_activation<schema::ConvolutionParam>(spec_.param, activation);
}

}  // namespace graven::passes
