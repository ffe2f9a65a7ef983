// The sizes at which the GPU's kernels change their ways. The samples and the tests in test/dnn cover the
// rest.
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/reduce.h"
#include "runtime/planning/schedule.h"
#include "test/cuda/cases.h"
#include "test/support/samples.h"

namespace graven::test::cuda {
namespace {

Names check_all_directions(Case c, DType dtype, Format format) {
  Names ran = check_forward(c, dtype, format);
  c.param.format = format;
  Fixture f(dtype);
  const Var x = f.input(in_format(c.x, format));
  const Var w = f.input(in_format(c.w, format));
  const Var y = opr::convolution(x, w, c.param);
  const Var dy = f.input(to_shape(y.shape()).value());
  for (Var output : {y, opr::convolution_backward_data(w, dy, x, c.param),
                     opr::convolution_backward_filter(x, dy, w, c.param)}) {
    const Names names = check_on_gpu(f, output);
    std::erase_if(ran, [&](const std::string& name) { return !names.contains(name); });
  }
  return ran;
}

TEST_CASE("every sample has a CUDA algorithm", "[cuda]") {
  SKIP_WITHOUT_GPU();
  for (DType dtype : kFloats) {
    for (const Sample& sample : samples()) {
      Fixture f(dtype);
      const Var output = sample(f);
      INFO(output.node->type->name << " on " << to_string(dtype));
      if (runtime::computes(*output.node)) CHECK(!check_on_gpu(f, output).empty());
    }
  }
}

TEST_CASE("cuDNN convolves in every direction and type", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Case cases[] = {
      {{2, 9, 8, 16}, {24, 3, 3, 16}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}},
      {{2, 11, 9, 6}, {9, 3, 2, 2}, {.strides = {2, 1}, .dilations = {1, 2}, .groups = 3}},
      {{1, 5, 6, 7, 8},
       {8, 2, 3, 3, 8},
       {.strides = {1, 2, 1}, .pads_begin = {0, 1, 1}, .pads_end = {0, 1, 1}}},
      {{2, 19, 8}, {8, 3, 8}, {.mode = schema::ConvolutionMode::Convolution}},
  };
  for (DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
    for (const Case& c : cases) {
      INFO(to_string(dtype) << " " << join(c.x));
      Names ran = check_all_directions(c, dtype, Format::NHWC);
      ran.merge(check_all_directions(c, dtype, Format::NCHW));
      CHECK(ran.contains("cudnn"));
    }
  }
  CHECK(check_forward(cases[0], DType::Float16).contains("cudnn_fused"));
}

TEST_CASE("uneven padding is right in every direction on the GPU", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Case cases[] = {
      {{2, 12, 12, 16}, {32, 3, 3, 16}, {.strides = {2, 2}, .pads_end = {1, 1}}},
      {{2, 12, 12, 16}, {32, 3, 3, 16}, {.pads_begin = {2, 0}, .pads_end = {0, 1}}},
      {{2, 9, 8, 3}, {5, 2, 4, 3}, {.pads_begin = {0, 1}, .pads_end = {1, 2}}},
      {{1, 5, 6, 7, 8}, {8, 2, 3, 3, 4}, {.pads_begin = {1, 0, 1}, .pads_end = {0, 2, 0}, .groups = 2}},
  };
  for (DType dtype : kFloats) {
    for (const Case& c : cases) {
      for (Format format : {Format::NHWC, Format::NCHW})
        CHECK(check_all_directions(c, dtype, format).contains("direct"));
    }
  }
}

TEST_CASE("Winograd and unfolded convolution match the reference in every direction", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Case squares[] = {
      {{1, 3, 3, 1}, {2, 3, 3, 1}, {}},
      {{2, 7, 9, 21}, {35, 3, 3, 21}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}},
      {{1, 13, 6, 16}, {8, 3, 3, 16}, {.pads_begin = {0, 4}, .pads_end = {3, 0}}},
      {{2, 6, 5, 8}, {8, 3, 3, 8}, {.mode = schema::ConvolutionMode::Convolution}},
      {{3, 53, 59, 4}, {4, 3, 3, 4}, {}},
  };
  for (const Case& c : squares)
    CHECK(check_all_directions(c, DType::Float32, Format::NHWC).contains("winograd"));
  const Case others[] = {
      {{2, 33, 35, 3}, {8, 7, 7, 3}, {.strides = {2, 2}, .pads_begin = {3, 3}, .pads_end = {3, 3}}},
      {{2, 11, 14, 8}, {5, 2, 3, 8}, {.strides = {1, 3}, .dilations = {3, 2}, .pads_end = {2, 1}}},
      {{2, 9, 8, 12}, {16, 1, 1, 12}, {.strides = {2, 2}}},
      {{2, 19, 8}, {8, 3, 8}, {}},
  };
  for (const Case& c : others)
    CHECK(check_all_directions(c, DType::Float32, Format::NHWC).contains("im2col"));
  CHECK(!check_all_directions({{2, 20, 16, 12}, {16, 1, 1, 12}, {}}, DType::Float32, Format::NHWC).empty());
}

TEST_CASE("depthwise kernels take any window in every direction and type", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Case cases[] = {
      {{2, 9, 12, 16},
       {16, 4, 2, 1},
       {.strides = {3, 2}, .dilations = {1, 3}, .pads_begin = {2, 0}, .pads_end = {1, 3}, .groups = 16}},
      {{3, 7, 5, 5},
       {5, 3, 3, 1},
       {.pads_begin = {1, 1}, .groups = 5, .mode = schema::ConvolutionMode::Convolution}},
      {{1, 4, 5, 6, 8}, {8, 2, 3, 2, 1}, {.strides = {2, 1, 2}, .groups = 8}},
  };
  for (DType dtype : kFloats) {
    for (const Case& c : cases) {
      for (Format format : {Format::NHWC, Format::NCHW})
        CHECK(check_all_directions(c, dtype, format).contains("depthwise_any"));
    }
  }
  for (int64_t taps : {3, 5, 7}) {
    for (int64_t stride : {1, 2}) {
      const Case c{
          {2, 17, 9, 20},
          {20, taps, taps, 1},
          {.strides = {stride, stride}, .pads_begin = {taps / 2, 1}, .pads_end = {1, taps}, .groups = 20}};
      CHECK(check_forward(c, DType::Float16).contains("depthwise_medium"));
      CHECK(check_forward(c, DType::Float32).contains("depthwise_medium"));
    }
  }
}

TEST_CASE("the planar depthwise kernel takes dilations, long windows and any channels", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const int64_t channels = GENERATE(5, 58, 24);
  const Case cases[] = {
      {{2, 9, 14, channels},
       {channels, 5, 5, 1},
       {.dilations = {2, 2}, .pads_begin = {4, 4}, .pads_end = {4, 4}, .groups = channels}},
      {{2, 37, channels}, {channels, 31, 1}, {.strides = {2}, .pads_begin = {40}, .groups = channels}}};
  for (const Case& c : cases) {
    for (DType dtype : kShortFloats) CHECK(check_forward(c, dtype).contains("depthwise_planar"));
  }
}

TEST_CASE("depthwise strips and products cover edges, bands and partial blocks", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const int64_t taps = GENERATE(3, 5, 7);
  const int64_t stride = GENERATE(1, 2);
  const std::string name = taps == 5 && stride == 1 ? "depthwise_mma" : "depthwise_strips";
  const auto check = [&](const Shape& x, opr::ConvBias::Param param) {
    param.strides = {stride, stride};
    param.groups = x[3];
    return check_forward({x, {x[3], taps, taps, 1}, param}, DType::Float16, Format::NHWC,
                         ActivationKind::Silu);
  };
  for (const Shape& x : {Shape{3, 7, 7, 72}, Shape{1, 5, 8, 8}, Shape{2, 31, 37, 24}})
    CHECK(check(x, {.pads_begin = {taps / 2, 1}, .pads_end = {1, taps / 2}}).contains(name));
  // Whole bands of padding.
  CHECK(check({2, 2, 3, 8}, {.pads_begin = {21, 9}, .pads_end = {20, 0}}).contains(name));
  CHECK(!check({1, 9, 9, 8}, {.mode = schema::ConvolutionMode::Convolution}).empty());
}

TEST_CASE("depthwise products end every row, wherever the inputs end", "[cuda]") {
  SKIP_WITHOUT_GPU();
  for (int64_t height : {1, 2, 8, 15}) {
    for (const auto& [top, bottom] : {std::pair{2, 2}, {4, 0}, {3, 1}, {1, 3}, {0, 7}}) {
      INFO(height << " rows, padded by " << top << " and " << bottom);
      const Case c{
          {9, height, 7, 40}, {40, 5, 5, 1}, {.pads_begin = {top, 2}, .pads_end = {bottom, 2}, .groups = 40}};
      CHECK(check_forward(c, DType::Float16).contains("depthwise_mma"));
    }
  }
}

TEST_CASE("depthwise strips of a large batch are as high as the image", "[cuda][large]") {
  SKIP_WITHOUT_GPU();
  const Case c{{600, 10, 1, 64}, {64, 3, 3, 1}, {.pads_begin = {1, 1}, .pads_end = {1, 1}, .groups = 64}};
  CHECK(check_forward(c, DType::Float16).contains("depthwise_strips"));
}

TEST_CASE("an infinite input of a depthwise convolution stays in its channel", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const auto [height, pad] = GENERATE(table<int64_t, int64_t>({{7, 0}, {7, 2}, {2, 2}}));
  for (int64_t taps : {3, 5}) {
    Fixture f(DType::Float16);
    const TensorDesc desc{f.dtype, {2, height, 8, 16}};
    const Var x = f.input_of(Tensor::build(desc, [&](void* data) {
      for (int64_t i = 0; i < desc.count(); ++i)
        store_element(data, f.dtype, i, i % 499 == 300 ? INFINITY : std::sin(static_cast<double>(i)));
    }));
    const opr::ConvBias::Param param{
        .pads_begin = {pad, pad}, .pads_end = {pad, pad}, .groups = 16, .format = Format::NHWC};
    CHECK(check_on_gpu(f, opr::convolution(x, f.weight({16, taps, taps, 1}), param))
              .contains(taps == 3 ? "depthwise_strips" : "depthwise_mma"));
  }
}

TEST_CASE("every activation fuses on the GPU", "[cuda]") {
  SKIP_WITHOUT_GPU();
  for (ActivationKind kind : schema::EnumValuesActivationKind()) {
    for (DType dtype : {DType::Float16, DType::Float32}) {
      CHECK(check_forward({{1, 5, 6, 16}, {16, 1, 1, 16}, {}}, dtype, Format::NHWC, kind).contains("cublas"));
      CHECK(check_forward({{1, 5, 6, 8}, {8, 3, 3, 1}, {.groups = 8}}, dtype, Format::NHWC, kind)
                .contains("depthwise_small"));
    }
    CHECK(check_forward({{1, 5, 6, 8}, {8, 5, 5, 1}, {.groups = 8}}, DType::Float16, Format::NHWC, kind)
              .contains("depthwise_mma"));
  }
}

TEST_CASE("NaN passes through a fused ReLU on the GPU", "[cuda]") {
  SKIP_WITHOUT_GPU();
  for (DType dtype : {DType::Float16, DType::Float32}) {
    for (int64_t taps : {1, 3}) {
      Fixture f(dtype);
      const Vars inputs{f.input_of(Tensor::filled({dtype, {2, 8, 8, 16}}, NAN)),
                        f.weight({16, taps, taps, 16}), f.weight({1, 1, 1, 16})};
      CHECK(!check_on_gpu(f, opr::conv_bias(inputs, {.format = Format::NHWC,
                                                     .activation = {ActivationKind::Relu, 0, 0}}))
                 .empty());
    }
  }
}

TEST_CASE("cuBLAS multiplies batches in either order", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const std::pair<Shape, Shape> batches[] = {{{}, {}}, {{3}, {}}, {{}, {3}}, {{2, 2}, {2, 2}}};
  for (DType dtype : kFloats) {
    for (const auto& [a_batch, b_batch] : batches) {
      for (int flags = 0; flags < 8; ++flags) {
        const opr::MatMul::Param param{.transpose_a = (flags & 1) != 0, .transpose_b = (flags & 2) != 0};
        const int64_t depth = flags < 4 ? 24 : 7;
        const int64_t columns = flags < 4 ? 16 : 5;
        const auto shape = [](Shape batch, int64_t rows, int64_t width, bool transposed) {
          batch.insert(batch.end(), {transposed ? width : rows, transposed ? rows : width});
          return batch;
        };
        Fixture f(dtype);
        Vars inputs{f.input(shape(a_batch, flags < 4 ? 40 : 259, depth, param.transpose_a)),
                    f.weight(shape(b_batch, depth, columns, param.transpose_b)), f.weight({columns})};
        inputs.push_back(f.input(to_shape(apply<opr::MatMul>(param, inputs).shape()).value()));
        CHECK(check_on_gpu(f, apply<opr::MatMul>(param, inputs)).contains("cublas"));
      }
    }
  }
}

TEST_CASE("BatchNorm and its gradient on the GPU sum in parts, about a large mean", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const opr::BatchNorm::Param param{.mode = schema::BatchNormMode::Training};
  for (DType dtype : kFloats) {
    for (Format format : {Format::NHWC, Format::NCHW}) {
      Fixture f(dtype);
      const Shape image = in_format({3, 31, 29, 24}, format);
      const Shape channels = in_format({1, 1, 1, 24}, format);
      const Var x = f.input(image, 30, 32);
      const Var gamma = f.input(channels);
      const Var positive = f.input(channels, 0.5, 1);
      const Var outputs[] = {
          opr::batch_norm({x, gamma, f.input(channels), f.input(channels), positive}, param)[0],
          apply<opr::BatchNormBackward>(param, {x, f.input(image), f.input(channels, 30, 32), positive, gamma,
                                                f.constant(f.random({DType::UInt8, {0}}))})};
      for (Var output : outputs) CHECK(check_on_gpu(f, output).contains("lines"));
    }
  }
}

TEST_CASE("the gradient of pooling on the GPU takes vectors and ties", "[cuda]") {
  SKIP_WITHOUT_GPU();
  for (DType dtype : kFloats) {
    for (schema::PoolingMode mode : schema::EnumValuesPoolingMode()) {
      Fixture f(dtype);
      const Tensor tied = f.random({DType::Int64, {2, 9, 8, 16}}, -2, 2);
      const Var x = f.input_of(Tensor::build({dtype, tied.shape()}, [&](void* data) {
        for (int64_t i = 0; i < tied.desc().count(); ++i)
          store_element(data, dtype, i, load_element<double>(tied.data(), tied.dtype(), i));
      }));
      opr::Pooling::Param param{
          .window = {3, 2}, .strides = {2, 1}, .pads_begin = {1, 1}, .format = Format::NHWC};
      param.mode = mode;
      const Tensor y = f.run(f.finish({opr::pooling(x, param)}))[0];
      CHECK(check_on_gpu(f, apply<opr::PoolingBackward>(param, {x, f.input_of(y), f.input(y.shape())}))
                .contains("windows"));
    }
  }
}

TEST_CASE("pooling on the GPU takes any channels, windows and padding", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const opr::Pooling::Param params[] = {
      {.window = {3, 3}, .pads_begin = {1, 1}, .pads_end = {1, 1}},
      {.window = {2, 5}, .strides = {2, 3}, .dilations = {2, 1}, .pads_begin = {1, 2}, .ceil_mode = true}};
  const Format format = GENERATE(Format::NHWC, Format::NCHW);
  const int64_t channels = GENERATE(3, 26, 16);
  for (DType dtype : kShortFloats) {
    for (opr::Pooling::Param param : params) {
      for (schema::PoolingMode mode : schema::EnumValuesPoolingMode()) {
        Fixture f(dtype);
        param.mode = mode;
        param.format = format;
        CHECK(check_on_gpu(f, opr::pooling(f.input(in_format({2, 9, 13, channels}, format)), param))
                  .contains("windows"));
      }
    }
  }
  for (schema::PoolingMode mode : schema::EnumValuesPoolingMode()) {
    Fixture f(DType::Float16);
    const opr::Pooling::Param deep{.mode = mode,
                                   .window = {3, 2, 3},
                                   .strides = {2, 1, 2},
                                   .pads_begin = {1, 1, 0},
                                   .ceil_mode = true,
                                   .format = format};
    CHECK(check_on_gpu(f, opr::pooling(f.input(in_format({2, 5, 4, 7, channels}, format)), deep))
              .contains("windows"));
  }
}

TEST_CASE("lines, windows and copies on the GPU take vectors and long axes", "[cuda]") {
  SKIP_WITHOUT_GPU();
  for (DType dtype : kFloats) {
    Fixture f(dtype);
    const Var image = f.input({2, 50, 47, 16});
    const Var rows = f.input({3, 9000});
    const Var outputs[] = {
        opr::mean(image, {1, 2}),
        opr::sum(rows, {0, 1}),
        opr::reduce(schema::ReduceMode::Max, image, {0, 2}),
        opr::adaptive_pooling(image, {1, 1}, {.mode = schema::PoolingMode::Average, .format = Format::NHWC}),
        opr::pooling(image,
                     {.window = {3, 3}, .strides = {2, 2}, .pads_begin = {1, 1}, .format = Format::NHWC}),
        opr::softmax(rows),
        opr::softmax(image, 1),
        opr::layer_norm({rows, f.weight({9000}), f.weight({9000})})[0],
        opr::transpose(image, {0, 3, 1, 2}),
        opr::transpose(image, {2, 1, 0, 3}),
        opr::transpose(f.input({2, 3, 4, 6}), {0, 2, 3, 1}),
        opr::pooling(image, {.window = {2, 2}, .strides = {2, 2}, .ceil_mode = true, .format = Format::NHWC}),
        f.input({47, 16}) + image,
        opr::concat({image, f.input({2, 50, 47, 8})}, 3),
        image * f.input({2, 1, 1, 16}),
        opr::cast(image, dtype == DType::Float16 ? DType::Float32 : DType::Float16)};
    for (Var output : outputs) CHECK(!check_on_gpu(f, output).empty());
  }
}

}  // namespace
}  // namespace graven::test::cuda
