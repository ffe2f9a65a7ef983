#include "passes/linear_node.h"

#include <algorithm>
#include <array>

#include "base/window.h"
#include "dnn/math/elemwise.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"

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

// The reshape as a MatMul on reshaped rows, if nothing else needs the MatMul that it reads.
Var hoist_reshape(const Rewriter& rewriter, const Node& reshape) {
  const Var product = rewriter[reshape.inputs[0]];
  if (rewriter.use_count(reshape.inputs[0]) != 1 || !is_row_wise(*product.node)) return {};
  if (reshape.dims.size() < 2 || reshape.dims.back() != product.shape().back()) return {};
  const Var rows = product.node->inputs[0];
  Dims shape = reshape.dims;
  shape.back() = rows.shape().back();
  return on_rows(*product.node, opr::reshape(rows, shape));
}

}  // namespace

std::optional<schema::Activation> as_activation(ElemwiseMode mode, const Vars& inputs) {
  std::array<double, 2> constants{};
  for (size_t index = 1; index < inputs.size(); ++index) {
    const Tensor& value = inputs[index].constant();
    if (!value || value.count() != 1 || inputs[index].rank() > inputs[0].rank()) return std::nullopt;
    constants[index - 1] = value.to_vector<double>()[0];
  }
  for (schema::ActivationKind kind : schema::EnumValuesActivationKind()) {
    if (kind != schema::ActivationKind::Identity && dnn::math::mode_of(kind) == mode) {
      return schema::Activation(kind, constants[0], constants[1]);
    }
  }
  return std::nullopt;
}

std::optional<ChannelAxes> channel_axes(const Node& node) {
  if (const auto* param = node.as<opr::MatMul>())
    return ChannelAxes{node.output().rank() - 1, node.inputs[1].rank() - (param->transpose_b ? 2 : 1)};
  if (!node.is<opr::Convolution>() && !node.is<opr::ConvBias>()) return std::nullopt;
  return ChannelAxes{channel_axis(node.param.as<schema::ConvolutionParam>().format, node.output().rank()), 0};
}

bool is_per_channel(Var term, const TensorType& result, size_t channel_axis) {
  if (term.rank() > result.rank() || !result.shape[channel_axis].is_constant()) return false;
  for (size_t axis = 0; axis < term.rank(); ++axis) {
    const size_t result_axis = axis + result.rank() - term.rank();
    const Dim extent = term.shape()[axis];
    if (extent != 1 && (result_axis != channel_axis || extent != result.shape[result_axis])) return false;
  }
  return true;
}

bool is_row_wise(const Node& node) {
  const auto* param = node.as<opr::MatMul>();
  if (param == nullptr || param->transpose_a || node.inputs[1].rank() != 2 || node.inputs.size() > 3)
    return false;
  const Dim columns = node.output().shape().back();
  if (!provably_less(0, columns) || !provably_less(0, node.inputs[0].shape().back())) return false;
  if (node.inputs.size() == 2) return true;
  const Dims& bias = node.inputs[2].shape();
  return !bias.empty() && bias.back() == columns && product(bias) == columns;
}

Var on_rows(const Node& matmul, Var rows) {
  Vars inputs = matmul.inputs;
  inputs[0] = rows;
  if (inputs.size() > 2) inputs[2] = opr::reshape(inputs[2], {inputs[2].shape().back()});
  return rows.graph().shallow_copy(matmul, std::move(inputs)).output();
}

Var side_by_side(const schema::MatMulParam& param, const std::vector<Vars>& projections) {
  const Var rows = projections[0][0];
  const int64_t column_axis = param.transpose_b ? 0 : 1;
  Vars weights;
  Vars biases;
  for (const Vars& inputs : projections) {
    const Dims columns{inputs[1].shape()[column_axis]};
    weights.push_back(inputs[1]);
    biases.push_back(inputs.size() > 2 ? opr::reshape(inputs[2], columns)
                                       : opr::filled(rows.graph(), rows.dtype(), 0, columns));
  }
  Vars inputs{rows, opr::concat(weights, column_axis)};
  if (std::ranges::any_of(projections, [](const Vars& some) { return some.size() > 2; }))
    inputs.push_back(opr::concat(biases, 0));
  return apply<opr::MatMul>(param, inputs);
}

LinearNode::LinearNode(const Node& node, size_t channel_axis, size_t weight_axis)
    : spec_(node), result_(node.output().type()), channel_axis_(channel_axis), weight_axis_(weight_axis) {
  if (node.is<opr::Convolution>()) spec_.type = &kOperatorType<opr::ConvBias>;
}

std::optional<LinearNode> LinearNode::feeding(const Rewriter& rewriter, const Node& consumer, size_t index) {
  const Var original = consumer.inputs[index];
  if (rewriter.use_count(original) != 1 || !is_float(original.dtype())) return std::nullopt;
  const Var hoisted = original.node->is<opr::Reshape>() ? hoist_reshape(rewriter, *original.node) : Var();
  const Var input = hoisted ? hoisted : rewriter[original];
  const Node& node = *input.node;
  const std::optional<ChannelAxes> axes = channel_axes(node);
  if (!axes) return std::nullopt;
  const auto* matmul = node.as<opr::MatMul>();
  if (!(matmul != nullptr ? is_linear(*matmul) : is_linear(node.param.as<schema::ConvolutionParam>())))
    return std::nullopt;
  return LinearNode(node, axes->result, axes->weight);
}

Var LinearNode::zero_bias() const {
  Dims shape(result_.rank(), 1);
  shape[channel_axis_] = result_.shape[channel_axis_];
  return opr::filled(weight().graph(), result_.dtype, 0, shape);
}

// One that is computed on each run is a value like any other.
bool LinearNode::has_small_bias(ConstantSizes& sizes) const {
  return spec_.inputs.size() == 2 || !spec_.inputs[2].node->foldable ||
         is_small_offset(sizes.of(spec_.inputs[2]));
}

bool LinearNode::scale(Var factor, ConstantSizes& sizes) {
  // Scaled float16 weights could overflow or vanish.
  if (has_residual() || is_narrow_float(factor.dtype()) || !has_small_bias(sizes)) return false;
  const std::array magnitudes{sizes.of(factor), sizes.of(weight()), sizes.of(factor) * sizes.of(weight())};
  if (!std::ranges::all_of(magnitudes, is_moderate_factor)) return false;
  Dims along_weight(weight().rank(), 1);
  along_weight[weight_axis_] = product(factor.shape());
  spec_.inputs[1] = weight() * opr::reshape(factor, along_weight);
  if (spec_.inputs.size() > 2) spec_.inputs[2] = spec_.inputs[2] * factor;
  return true;
}

// Kernels start their sums from the bias, so even the first one is moved in front of every product.
bool LinearNode::add_bias(Var term, ConstantSizes& sizes) {
  if (!is_small_offset(sizes.of(term)) || !has_small_bias(sizes)) return false;
  if (spec_.inputs.size() > 2) {
    spec_.inputs[2] = spec_.inputs[2] + term;
  } else {
    // Kernels take a value for every channel.
    const bool is_full = product(term.shape()) == result_.shape[channel_axis_];
    spec_.inputs.push_back(is_full ? opr::with_rank(term, result_.rank()) : zero_bias() + term);
  }
  return true;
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
