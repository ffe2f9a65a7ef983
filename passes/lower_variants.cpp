#include <algorithm>

#include "base/window.h"
#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/gradient.h"
#include "opr/layout.h"
#include "opr/local.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/neighborhood.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "opr/sampling.h"
#include "opr/spelled_out.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

using schema::ConvolutionParam;

template <class Op>
Vars renamed(const Node& node, const Vars& inputs) {
  return {apply<Op>(node.param.as<ConvolutionParam>(), inputs)};
}

Vars masked(const Node& node, const Vars& inputs) {
  return {opr::spell_out_mask_convolution(node.param.as<ConvolutionParam>(), inputs)};
}

Vars per_sample(const Node& node, const Vars& inputs) {
  const Dim samples = inputs[1].shape()[0];
  if (!samples.is_constant() || samples == 0) return {};
  return {opr::spell_out_batch_conv_bias(node.param.as<ConvolutionParam>(), inputs)};
}

// One GEMM for each group and block of pixels. `y` is the shape of the result.
Var locally_convolved(const ConvolutionParam& param, Var x, Var w, const Dims& y) {
  const Dims f = opr::with_rank(w, 7).shape();
  const Dim taps = f[4] * f[5];
  const Dim block_height = floor_div(y[2], f[1]);
  const Dim block_width = floor_div(y[3], f[2]);
  Var patches = apply<opr::Images2Neibs>({.window = {f[4].value(), f[5].value()},
                                          .strides = param.strides,
                                          .dilations = param.dilations,
                                          .pads_begin = param.pads_begin,
                                          .pads_end = param.pads_end,
                                          .pad_mode = param.pad_mode},
                                         {x});
  patches = opr::reshape(patches, {y[0], f[0], f[3], f[1], block_height, f[2], block_width, taps});
  if (param.mode == schema::ConvolutionMode::Convolution)
    patches = opr::slice_axis(patches, 7, taps - 1, taps, -1);
  const Dim blocks = f[0] * f[1] * f[2];
  const Var rows = opr::reshape(opr::transpose(patches, {1, 3, 5, 0, 4, 6, 2, 7}),
                                {blocks, y[0] * block_height * block_width, f[3] * taps});
  const Var products = opr::matmul(rows, opr::reshape(w, {blocks, f[3] * taps, f[6]}));
  const Var unfolded = opr::reshape(products, {f[0], f[1], f[2], y[0], block_height, block_width, f[6]});
  return opr::reshape(opr::transpose(unfolded, {3, 0, 6, 1, 4, 2, 5}), y);
}

// In any direction. A backward operator gives the gradient of its last input.
template <size_t kX, size_t kW>
Vars local(const Node& node, const Vars& inputs) {
  if (!to_shape(inputs[kW].shape())) return {};
  const bool is_backward = inputs.size() == 3;
  const Var y = locally_convolved(node.param.as<ConvolutionParam>(), inputs[kX], inputs[kW],
                                  (is_backward ? inputs[1] : node.output()).shape());
  if (!is_backward) return {y};
  return backpropagate(opr::builtin_gradients(), {y}, {inputs[1]}, {inputs[2]}, Derivative::Partial);
}

// A pointwise convolution of the patches. In any direction.
Vars deformable(const Node& node, const Vars& inputs) {
  const auto& param = node.param.as<ConvolutionParam>();
  const Axes to_last{0, 2, 3, 1};
  const Axes to_first{0, 3, 1, 2};
  const Dims& f = inputs[1].shape();
  Vars sampled{opr::transpose(inputs[0], to_last), inputs[2], inputs[3]};
  const Var patches = apply<opr::DeformablePatches>(param, sampled, {f[2], f[3]});
  const Var w = opr::reshape(opr::transpose(inputs[1], to_last), {f[0], 1, 1, f[1] * f[2] * f[3]});
  const ConvolutionParam pointwise{.groups = param.groups, .format = Format::NHWC};
  if (node.is<opr::DeformableConv>())
    return {opr::transpose(opr::convolution(patches, w, pointwise), to_first)};

  const Var dy = opr::transpose(inputs[4], to_last);
  if (node.is<opr::DeformableConvBackwardFilter>()) {
    const Var dw = opr::convolution_backward_filter(patches, dy, w, pointwise);
    return {opr::transpose(opr::reshape(dw, permuted(f, to_last)), to_first)};
  }
  sampled.push_back(opr::convolution_backward_data(w, dy, {}, pointwise));
  const Vars d = apply<opr::DeformablePatchesBackward>(param, sampled, {f[2], f[3]}).node->outputs();
  return {opr::transpose(d[0], to_first), d[1], d[2]};
}

// These two become reductions and elementwise steps, which run as fused loops. Gradients that nothing reads,
// such as those of a fixed gamma and beta, are then dropped.
Vars layer_norm_backward(const Node& node, const Vars& inputs) {
  const opr::LayerNormBackward::Param& param = *node.as<opr::LayerNormBackward>();
  const Var dy = inputs[0];
  if (is_narrow_float(dy.dtype())) return {};
  const Axes axes = all_axes(dy.rank());
  const Axes leading(axes.begin(), axes.end() - param.normalized_axes);
  const Axes trailing(axes.end() - param.normalized_axes, axes.end());
  const Var inverse_deviation = opr::unsqueeze(inputs.back(), trailing);
  const Var centered = param.rms ? inputs[1] : inputs[1] - opr::unsqueeze(inputs.end()[-2], trailing);
  const Var normalized = centered * inverse_deviation;

  const bool is_affine = inputs.size() == 5;
  const Var scaled = is_affine ? dy * inputs[2] : dy;
  const Var projected = scaled - normalized * opr::mean(scaled * normalized, trailing, true);
  const Var dx = (param.rms ? projected : projected - opr::mean(scaled, trailing, true)) * inverse_deviation;
  if (!is_affine) return {dx};
  return {dx, opr::sum(dy * normalized, leading), opr::sum(dy, leading)};
}

Vars softmax_backward(const Node& node, const Vars& inputs) {
  const opr::SoftmaxBackward::Param& param = *node.as<opr::SoftmaxBackward>();
  const Var y = inputs[0];
  const Var dy = inputs[1];
  if (is_narrow_float(y.dtype())) return {};
  if (param.log) return {dy - opr::exp(y) * opr::sum(dy, {param.axis}, true)};
  return {y * (dy - opr::sum(dy * y, {param.axis}, true))};
}

struct Lowering {
  std::string_view op;
  Vars (*apply)(const Node& node, const Vars& inputs);
};

constexpr Lowering kLowerings[] = {
    {opr::BatchConvBias::name, per_sample},
    {opr::Convolution3D::name, renamed<opr::Convolution>},
    {opr::Convolution3DBackwardData::name, renamed<opr::ConvolutionBackwardData>},
    {opr::Convolution3DBackwardFilter::name, renamed<opr::ConvolutionBackwardFilter>},
    {opr::DeformableConv::name, deformable},
    {opr::DeformableConvBackwardData::name, deformable},
    {opr::DeformableConvBackwardFilter::name, deformable},
    {opr::GroupLocal::name, local<0, 1>},
    {opr::GroupLocalBackwardData::name, local<2, 0>},
    {opr::GroupLocalBackwardFilter::name, local<0, 2>},
    {opr::LayerNormBackward::name, layer_norm_backward},
    {opr::Local::name, local<0, 1>},
    {opr::LocalBackwardData::name, local<2, 0>},
    {opr::LocalBackwardFilter::name, local<0, 2>},
    {opr::LocalShare::name, local<0, 1>},
    {opr::LocalShareBackwardData::name, local<2, 0>},
    {opr::LocalShareBackwardFilter::name, local<0, 2>},
    {opr::MaskConvolution::name, masked},
    {opr::SoftmaxBackward::name, softmax_backward},
    {opr::StopGradient::name, [](const Node&, const Vars& inputs) { return inputs; }},
};

}  // namespace

GraphPtr lower_variants(const Graph& graph) {
  return rewrite(graph, [](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    const auto* lowering = std::ranges::find(kLowerings, node.type->name, &Lowering::op);
    return lowering == std::end(kLowerings) ? Vars() : lowering->apply(node, inputs);
  });
}

}  // namespace graven::passes
