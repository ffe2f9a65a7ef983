#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/reduce.h"
#include "opr/shape_check.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

using enum ElemwiseMode;

const schema::Activation kClip(schema::ActivationKind::Clip, -0.0, 0.75);

Vars first_inputs(Fixture& f, size_t count, const std::vector<Shape>& shapes) {
  Vars inputs;
  for (const Shape& shape : std::span(shapes).first(count)) inputs.push_back(f.input(shape));
  return inputs;
}

template <size_t kCount>
Var conv_bias(Fixture& f) {
  return opr::conv_bias(
      first_inputs(f, kCount, {{2, 6, 5, 4}, {8, 3, 2, 4}, {1, 1, 1, 8}, {2, 3, 4, 8}}),
      {.strides = {2, 1}, .pads_begin = {1, 0}, .format = schema::Format::NHWC, .activation = kClip});
}

template <size_t kCount>
Var matmul(Fixture& f) {
  return apply<opr::MatMul>({.transpose_b = true, .activation = kClip},
                            first_inputs(f, kCount, {{2, 3, 5}, {7, 5}, {7}, {2, 3, 7}}));
}

template <size_t kCount>
Var batch_norm(Fixture& f) {
  const Shape channels{1, 3, 1, 1};
  return opr::batch_norm(first_inputs(f, kCount, {{4, 3, 2, 5}, channels, channels, channels, channels}),
                         {.mode = schema::BatchNormMode::Training, .epsilon = 0.01, .momentum = 0.3})[0];
}

const AddSamples kSamples{
    [](Fixture& f) {
      return apply<opr::BitCast>({.dtype = DType::UInt32}, {f.input_of(f.random({DType::Float32, {3, 5}}))});
    },
    [](Fixture& f) { return f.input({2, 3}); },
    [](Fixture& f) { return f.weight({40, 3}); },
    [](Fixture& f) {
      return f.graph->add<opr::DimValues>({.dtype = DType::Int32, .shape = {2}}, {}, {3, -4}).output();
    },
    [](Fixture& f) { return opr::reshape(f.input({2, 6}), {3, -1}); },
    [](Fixture& f) { return f.graph->add<opr::CheckExact>({}, {}, {3, 3}).output(); },
    [](Fixture& f) { return opr::check_shapes(*opr::transpose(f.input({2, 6}), {1, 0}).node); },
    [](Fixture& f) {
      return opr::truncate(f.input({4, 2}), f.input_of(Tensor::of<int64_t>({}, {3})), Dim::symbol("kept"));
    },
    [](Fixture& f) { return opr::transpose(f.input({2, 3, 4}), {2, 0, 1}); },
    [](Fixture& f) { return opr::concat({f.input({2, 3})}, 0); },
    [](Fixture& f) { return opr::concat({f.input({2, 3}), f.input({2, 0}), f.input({2, 1})}, 1); },
    [](Fixture& f) { return opr::cast(f.input({9}, -100, 100), DType::Int8); },
    [](Fixture& f) { return opr::sigmoid(f.input({2, 3})); },
    [](Fixture& f) { return opr::elemwise(Subtract, {f.input({2, 1, 3}), f.input({4, 1})}); },
    [](Fixture& f) { return opr::clip(f.input({2, 3}), -0.5, 0.25); },
    [](Fixture& f) {
      return apply<opr::FusedElemwise>({.program = {{Exp, 0, 0, 0}, {Add, 0, 1, 0}}}, {f.input({5})});
    },
    [](Fixture& f) {
      return apply<opr::FusedElemwise>({.program = {{Less, 0, 1, 0}, {Tanh, 0, 0, 0}, {Where, 2, 3, 1}}},
                                       {f.input({3, 700}), f.input({3, 1})});
    },
    [](Fixture& f) { return opr::mean(f.input({2, 3, 4}), {0, -1}, true); },
    matmul<2>,
    matmul<3>,
    matmul<4>,
    [](Fixture& f) {
      return opr::convolution(f.input({2, 4, 7, 6}), f.weight({6, 2, 3, 2}),
                              {.dilations = {2, 1},
                               .pads_end = {1, 2},
                               .groups = 2,
                               .mode = schema::ConvolutionMode::Convolution});
    },
    conv_bias<2>,
    conv_bias<3>,
    conv_bias<4>,
    [](Fixture& f) {
      return opr::pooling(f.input({2, 3, 6, 7}), {.mode = schema::PoolingMode::Average,
                                                  .window = {3, 2},
                                                  .strides = {2, 2},
                                                  .pads_begin = {1, 0},
                                                  .ceil_mode = true});
    },
    [](Fixture& f) {
      return opr::adaptive_pooling(f.input({2, 3, 10, 5}), {4, 3}, {.mode = schema::PoolingMode::Average});
    },
    batch_norm<3>,
    batch_norm<5>,
    [](Fixture& f) { return opr::log_softmax(f.input({2, 5, 3}), 1); },
};

}  // namespace
}  // namespace graven::test
