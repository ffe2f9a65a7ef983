#include "opr/builders.h"
#include "opr/gradient.h"
#include "opr/layout.h"
#include "test/support/isolate.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

// The node of type Op in the gradient of another sample.
template <class Op>
Sample backward_of(const Sample& forward) {
  return [forward](Fixture& f) {
    Fixture source(f.dtype);
    const Var y = forward(source);
    const Vars wrt = y.node->inputs;
    backpropagate(opr::builtin_gradients(), {y}, {source.input(to_shape(y.shape()).value())}, wrt);
    const auto& nodes = source.graph->nodes();
    const Node& found = *std::ranges::find_if(nodes, &Node::is<Op>);
    return isolate(source, found, f).output();
  };
}

const schema::ConvolutionParam kWindow{.strides = {2, 1}, .pads_begin = {1, 0}, .pads_end = {0, 1}};
const schema::PatchesParam kPatches{.window = {3, 2}, .strides = {2, 1}, .pads_begin = {1, 0}};
const schema::LevelsParam kLevels{.qmin = -3, .qmax = 4};

Var convolution_3d(Fixture& f) {
  return apply<opr::Convolution3D>({.strides = {1, 2, 1}, .groups = 2},
                                   {f.input({2, 4, 3, 6, 4}), f.input({6, 2, 2, 3, 2})});
}

template <size_t kCount>
Var batch_conv_bias(Fixture& f) {
  Vars inputs;
  for (const Shape& shape : {Shape{2, 5, 4, 4}, {2, 6, 2, 3, 2}, {1, 1, 1, 6}, {2, 4, 2, 6}}) {
    if (inputs.size() < kCount) inputs.push_back(f.input(shape));
  }
  const schema::Activation sigmoid(schema::ActivationKind::Sigmoid, 0, 0);
  return apply<opr::BatchConvBias>({.groups = 2, .format = schema::Format::NHWC, .activation = sigmoid},
                                   inputs);
}

Var local(Fixture& f) {
  return apply<opr::Local>({.mode = schema::ConvolutionMode::Convolution},
                           {f.input({2, 3, 4, 5}), f.input({2, 4, 3, 3, 2, 2})});
}

Var group_local(Fixture& f) {
  return opr::group_local({f.input({2, 4, 4, 3}), f.input({2, 2, 3, 2, 3, 2, 3})}, kWindow);
}

Var local_share(Fixture& f) {
  return apply<opr::LocalShare>(kWindow, {f.input({2, 4, 8, 6}), f.input({2, 2, 3, 2, 3, 2, 3})});
}

Var mask(Fixture& f, const Shape& shape) {
  return f.input_of(f.random({DType::Int8, shape}, 0, 1.5));
}

template <schema::PoolingMode kMode>
Var pooling(Fixture& f) {
  return opr::pooling(f.input({2, 7, 6, 3}), {.mode = kMode,
                                              .window = {3, 2},
                                              .strides = {2, 1},
                                              .pads_begin = {1, 1},
                                              .ceil_mode = true,
                                              .format = schema::Format::NHWC});
}

Var adaptive_pooling(Fixture& f) {
  return opr::adaptive_pooling(f.input({2, 3, 10, 3}), {4, 5}, {.mode = schema::PoolingMode::Max});
}

Var rois(Fixture& f) {
  const Tensor boxes =
      Tensor::of<double>({3, 5}, {0, 0.3, 1.1, 6.2, 4.9, 1, -2.2, 2.3, 3.3, 9.1, 1, 1.2, 0.7, 2.9, 1.8});
  return f.constant(Tensor::build({f.dtype, boxes.shape()}, [&](void* data) {
    for (int64_t i = 0; i < boxes.count(); ++i) store_element(data, f.dtype, i, boxes.to_vector<double>()[i]);
  }));
}

template <schema::ROIPoolingMode kMode>
Var roi_pooling(Fixture& f) {
  return apply<opr::ROIPooling>(
      {.mode = kMode, .scale = 0.9},
      {f.input({2, 3, 6, 7}), rois(f), f.constant(Tensor::of<int64_t>({2}, {3, 2}))});
}

Var roi_align(Fixture& f) {
  return apply<opr::ROIAlign>({.mode = schema::ROIAlignMode::Average, .pooled_height = 2, .sample_width = 0},
                              {f.input({2, 3, 6, 7}), rois(f)});
}

Var deformable_pooling(Fixture& f) {
  return apply<opr::DeformablePSROIPooling>({.no_trans = false,
                                             .trans_std = 0.3,
                                             .pooled_height = 4,
                                             .pooled_width = 3,
                                             .part_size = 2,
                                             .sample_per_part = 2},
                                            {f.input({2, 3, 6, 7}), rois(f), f.input({3, 2, 2, 2})});
}

Var deformable_conv(Fixture& f) {
  return apply<opr::DeformableConv>(kWindow, {f.input({2, 4, 4, 3}), f.input({3, 4, 3, 2}),
                                              f.input({2, 24, 2, 3}), f.input({2, 12, 2, 3})});
}

Var deformable_patches(Fixture& f) {
  schema::ConvolutionParam param = kWindow;
  param.groups = 2;
  return apply<opr::DeformablePatches>(
      param, {f.input({2, 4, 3, 12}), f.input({2, 36, 2, 3}), f.input({2, 18, 2, 3})}, {3, 2});
}

Var grid_sample(Fixture& f) {
  return apply<opr::GridSample>({.border = schema::SampleBorder::Clamp, .align_corners = true},
                                {f.input({2, 2, 3, 4, 5}), f.input({2, 2, 1, 3, 3}, -1.3, 1.3)});
}

template <bool kMultiplies>
Var correlation(Fixture& f) {
  return apply<opr::Correlation>({.kernel_size = 3,
                                  .max_displacement = 3,
                                  .stride1 = 2,
                                  .stride2 = 2,
                                  .pad_size = 3,
                                  .is_multiply = kMultiplies},
                                 {f.input({2, 3, 6, 7}), f.input({2, 3, 6, 7})});
}

Var lrn(Fixture& f) {
  return apply<opr::LRN>({.n = 3, .alpha = 0.5}, {f.input({2, 5, 3})});
}

Var patches(Fixture& f) {
  return apply<opr::Images2Neibs>(kPatches, {f.input({2, 3, 5, 4})});
}

Var summed_patches(Fixture& f) {
  return apply<opr::SlidingWindowTranspose>(kPatches, {f.input({2, 3, 2, 3, 3, 2})}, {5, 4});
}

Var batch_norm(Fixture& f) {
  return opr::batch_norm({f.input({5, 3, 4}), f.input({3}), f.input({3})},
                         {.mode = schema::BatchNormMode::Training})[0];
}

template <bool kAffine>
Var layer_norm(Fixture& f) {
  const Var x = f.input({3, 4, 5});
  return opr::layer_norm(kAffine ? Vars{x, f.input({4, 5}), f.input({4, 5})} : Vars{x},
                         {.normalized_axes = 2, .rms = !kAffine})[0];
}

Var softmax(Fixture& f) {
  return opr::softmax(f.input({3, 4, 5}), 1);
}

template <class Op, size_t kParameters>
Var quantized(Fixture& f) {
  Vars inputs{f.input({4, 30}, -4, 4)};
  while (inputs.size() <= kParameters) inputs.push_back(f.input({4, 1}, 0.3, 0.8));
  return apply<Op>(kLevels, inputs);
}

Var rnn(Fixture& f) {
  return apply<opr::RNN>(
      {.num_layers = 2, .bias = false, .hidden_size = 3, .nonlinearity = schema::Nonlinearity::Relu},
      {f.input({4, 2, 5}), f.input({2, 2, 3}), f.input({3, 14})});
}

Var lstm(Fixture& f) {
  return apply<opr::LSTM>({.num_layers = 2, .bidirectional = true, .hidden_size = 3},
                          {f.input({4, 2, 5}), f.input({4, 2, 3}), f.input({4, 2, 3}), f.input({12, 42})});
}

const AddSamples kForward{
    [](Fixture& f) { return opr::stop_gradient(f.input({2, 3})); },
    [](Fixture& f) {
      return apply<opr::Convolution3DBackwardData>({.strides = {2, 1, 1}},
                                                   {f.input({3, 2, 2, 1, 2}), f.input({1, 3, 2, 3, 2})});
    },
    [](Fixture& f) {
      return apply<opr::MaskConvolution>(kWindow,
                                         {f.input({2, 3, 6, 4}), f.input({2, 3, 3, 2}), mask(f, {3, 4})});
    },
    [](Fixture& f) { return apply<opr::MaskPropagate>(kPatches, {mask(f, {9, 8})}); },
    [](Fixture& f) {
      return opr::batch_norm(
          {f.input({5, 3}), f.input({1, 3}), f.input({1, 3}), f.input({1, 3}), f.input({1, 3}, 1, 2)})[0];
    },
    convolution_3d,
    batch_conv_bias<2>,
    batch_conv_bias<3>,
    batch_conv_bias<4>,
    local,
    group_local,
    local_share,
    pooling<schema::PoolingMode::Max>,
    pooling<schema::PoolingMode::AverageExcludePadding>,
    adaptive_pooling,
    roi_pooling<schema::ROIPoolingMode::Max>,
    roi_pooling<schema::ROIPoolingMode::Average>,
    roi_align,
    deformable_pooling,
    grid_sample,
    correlation<true>,
    correlation<false>,
    softmax,
    layer_norm<false>,
    quantized<opr::FakeQuant, 2>,
    quantized<opr::TQT, 1>,
    quantized<opr::LSQ, 3>,
    rnn,
    lstm,
};

const AddSamples kBackward{
    backward_of<opr::AdaptivePoolingBackward>(adaptive_pooling),
    backward_of<opr::BatchNormBackward>(batch_norm),
    backward_of<opr::Convolution3DBackwardData>(convolution_3d),
    backward_of<opr::Convolution3DBackwardFilter>(convolution_3d),
    backward_of<opr::CorrelationBackwardData1>(correlation<true>),
    backward_of<opr::CorrelationBackwardData2>(correlation<false>),
    backward_of<opr::DeformableConvBackwardData>(deformable_conv),
    backward_of<opr::DeformableConvBackwardFilter>(deformable_conv),
    deformable_patches,
    backward_of<opr::DeformablePatchesBackward>(deformable_patches),
    backward_of<opr::DeformablePSROIPoolingBackward>(deformable_pooling),
    backward_of<opr::FakeQuantBackward>(quantized<opr::FakeQuant, 2>),
    backward_of<opr::GridSampleBackward>(grid_sample),
    backward_of<opr::GroupLocalBackwardData>(group_local),
    backward_of<opr::GroupLocalBackwardFilter>(group_local),
    backward_of<opr::Images2NeibsBackward>(patches),
    backward_of<opr::LayerNormBackward>(layer_norm<false>),
    backward_of<opr::LayerNormBackward>(layer_norm<true>),
    backward_of<opr::LocalBackwardData>(local),
    backward_of<opr::LocalBackwardFilter>(local),
    backward_of<opr::LocalShareBackwardData>(local_share),
    backward_of<opr::LocalShareBackwardFilter>(local_share),
    backward_of<opr::LRNBackward>(lrn),
    backward_of<opr::LSQBackward>(quantized<opr::LSQ, 3>),
    backward_of<opr::LSTMBackward>(lstm),
    backward_of<opr::PoolingBackward>(pooling<schema::PoolingMode::Max>),
    backward_of<opr::RNNBackward>(rnn),
    backward_of<opr::ROIAlignBackward>(roi_align),
    backward_of<opr::ROIPoolingBackward>(roi_pooling<schema::ROIPoolingMode::Max>),
    backward_of<opr::SlidingWindowTransposeBackward>(summed_patches),
    backward_of<opr::SoftmaxBackward>(softmax),
    backward_of<opr::TQTBackward>(quantized<opr::TQT, 1>),
};

}  // namespace
}  // namespace graven::test
