// Layers, most of which have a backward operator.
#include "opr/correlation.h"
#include "opr/fake_quantization.h"
#include "opr/gradients/rules.h"
#include "opr/matmul.h"
#include "opr/neighborhood.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/random.h"
#include "opr/regions.h"
#include "opr/rnn.h"
#include "opr/sampling.h"

namespace graven::opr {
namespace {

// For a backward operator that takes the inputs, then y and dy.
template <class Backward>
Vars from_result(const Node& node, const Vars& dy) {
  Vars inputs = node.inputs;
  inputs.insert(inputs.end(), {node.output(), dy[0]});
  return with_param_of<Backward>(node, inputs);
}

// For one that takes the inputs, then dy.
template <class Backward>
Vars from_inputs(const Node& node, const Vars& dy) {
  Vars inputs = node.inputs;
  inputs.push_back(dy[0]);
  return with_param_of<Backward>(node, inputs);
}

// For one that takes dy, then the inputs.
template <class Backward>
Vars from_dy(const Node& node, const Vars& dy) {
  Vars inputs = node.inputs;
  inputs.insert(inputs.begin(), dy[0]);
  return with_param_of<Backward>(node, inputs);
}

Var nothing(const Node& node, DType dtype) {
  return constant(*node.graph, Tensor::filled({dtype, {0}}, 0));
}

// The same key gives the same mask.
Vars dropped(const Node& node, const Vars& dy) {
  const Var ratio = node.inputs[2];
  return {Var(), apply<Dropout>({}, {node.inputs[0], dy[0], ratio}),
          sum_to(dy[0] * node.output(), {}) / (1.0 - ratio)};
}

Vars softmaxed(const Node& node, const Vars& dy) {
  return with_param_of<SoftmaxBackward>(node, {node.output(), dy[0]});
}

Vars batch_normalized(const Node& node, const Vars& dy) {
  const BatchNorm::Param& param = *node.as<BatchNorm>();
  const Vars& in = node.inputs;
  if (param.mode == schema::BatchNormMode::Inference) {
    const Var y = (cast(in[0], in[1].dtype()) - in[3]) * (in[1] / sqrt(in[4] + param.epsilon)) + in[2];
    return through(cast(y, in[0].dtype()), node, dy);
  }
  const Vars out = node.outputs();
  const Vars d = with_param_of<BatchNormBackward>(
      node, {in[0], dy[0], out.end()[-2], out.back(), in[1], nothing(node, DType::UInt8)});
  return {d[2], d[0], d[1]};
}

Vars layer_normalized(const Node& node, const Vars& dy) {
  Vars inputs{dy[0], node.inputs[0], node.output(1), node.output(2)};
  if (node.inputs.size() > 1) inputs.insert(inputs.begin() + 2, node.inputs[1]);
  return with_param_of<LayerNormBackward>(node, inputs);
}

// Resizing the identity gives the matrix of the operator.
Vars resized(const Node& node, const Vars& dy) {
  Resize::Param param = *node.as<Resize>();
  const Var x = node.inputs[0];
  const int64_t axis = normalize_axis(std::exchange(param.axis, 1), x.rank());
  param.extrapolation = 0;
  const Var elements = iota(x.graph(), x.shape()[axis]);
  const Var identity = cast(elemwise(ElemwiseMode::Equal, {unsqueeze(elements, {1}), elements}), x.dtype());
  const Var matrix = apply<Resize>(param, {identity}, node.dims);
  const std::span<const Dim> shape = x.shape();
  const Dim outer = product(shape.first(axis));
  const Dim inner = product(shape.subspan(axis + 1));
  const Var dx = inner == 1 ? matmul(reshape(dy[0], {outer, node.dims[0]}), matrix, {.transpose_b = true})
                            : matmul(matrix, reshape(dy[0], {outer, node.dims[0], inner}));
  return {reshape(dx, x.shape())};
}

Vars deformed(const Node& node, const Vars& dy) {
  const Vars d = from_inputs<DeformableConvBackwardData>(node, dy);
  return {d[0], from_inputs<DeformableConvBackwardFilter>(node, dy)[0], d[1], d[2]};
}

Vars deformably_sampled(const Node& node, const Vars& dy) {
  const Vars& in = node.inputs;
  return apply<DeformablePatchesBackward>(*node.as<DeformablePatches>(), {in[0], in[1], in[2], dy[0]},
                                          node.dims)
      .node->outputs();
}

template <class Backward>
Vars region_pooled(const Node& node, const Vars& dy) {
  const Var index = node.output_types.size() > 1 ? node.output(1) : nothing(node, DType::Int32);
  return with_param_of<Backward>(node, {dy[0], node.inputs[0], node.inputs[1], index});
}

Vars deformably_pooled(const Node& node, const Vars& dy) {
  const Vars& in = node.inputs;
  const Vars d =
      with_param_of<DeformablePSROIPoolingBackward>(node, {in[0], in[1], in[2], dy[0], node.output(1)});
  return {d[0], {}, d[1]};
}

Vars correlated(const Node& node, const Vars& dy) {
  return {from_dy<CorrelationBackwardData1>(node, dy)[0], from_dy<CorrelationBackwardData2>(node, dy)[0]};
}

Vars patches_taken(const Node& node, const Vars& dy) {
  return with_param_of<Images2NeibsBackward>(node, {dy[0], node.inputs[0]});
}

Vars patches_summed(const Node& node, const Vars& dy) {
  return with_param_of<SlidingWindowTransposeBackward>(node, {dy[0], node.inputs[0]});
}

template <class Backward>
Vars with_learned_scale(const Node& node, const Vars& dy) {
  const Vars d = from_dy<Backward>(node, dy);
  return {d[0], sum_to(d[1], node.inputs[1].shape())};
}

// The states, and so their gradients, stand between x and w.
template <class Backward>
Vars unrolled(const Node& node, const Vars& dy) {
  Vars inputs{node.inputs[0], node.output()};
  inputs.insert(inputs.end(), node.inputs.begin() + 1, node.inputs.end() - 1);
  inputs.insert(inputs.end(), dy.begin(), dy.end() - 1);
  inputs.insert(inputs.end(), {node.inputs.back(), node.outputs().back()});
  return with_param_of<Backward>(node, inputs);
}

}  // namespace

GradientRules network_gradients() {
  return {
      {AdaptivePooling::name, from_result<AdaptivePoolingBackward>},
      {BatchNorm::name, batch_normalized},
      {Correlation::name, correlated},
      {DeformableConv::name, deformed},
      {DeformablePatches::name, deformably_sampled},
      {DeformablePSROIPooling::name, deformably_pooled},
      {Dropout::name, dropped},
      {FakeQuant::name, from_dy<FakeQuantBackward>},
      {GridSample::name, from_inputs<GridSampleBackward>},
      {Images2Neibs::name, patches_taken},
      {Images2NeibsBackward::name, patches_summed},
      {LayerNorm::name, layer_normalized},
      {LRN::name, from_result<LRNBackward>},
      {LSQ::name, with_learned_scale<LSQBackward>},
      {LSTM::name, unrolled<LSTMBackward>, 3},
      {Pooling::name, from_result<PoolingBackward>},
      {Resize::name, resized},
      {RNN::name, unrolled<RNNBackward>, 2},
      {ROIAlign::name, region_pooled<ROIAlignBackward>},
      {ROIPooling::name, region_pooled<ROIPoolingBackward>},
      {SlidingWindowTranspose::name, patches_summed},
      {SlidingWindowTransposeBackward::name, patches_taken},
      {Softmax::name, softmaxed},
      {TQT::name, with_learned_scale<TQTBackward>},
  };
}

}  // namespace graven::opr
