// An output depends only on what its definition reads.
#include "opr/attention.h"
#include "opr/convolution.h"
#include "opr/matmul.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

// Unlike check_close, it allows an ordinary element nothing for a huge one elsewhere.
void check_each_alone(const Tensors& actual, const Tensors& expected) {
  const double tolerance = expected[0].dtype() == DType::Float16 ? 1e-2 : 1e-4;
  const std::vector<double> got = actual[0].to_vector<double>();
  const std::vector<double> wanted = expected[0].to_vector<double>();
  int64_t wrong = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const bool is_same = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    const bool is_close =
        std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i]));
    if (!is_same && !is_close && wrong++ == 0) UNSCOPED_INFO(i << ": " << got[i] << " for " << wanted[i]);
  }
  CHECK(wrong == 0);
}

template <class Predicate>
Tensor with_value(const Tensor& tensor, double value, Predicate is_replaced) {
  const std::vector<double> values = tensor.to_vector<double>();
  return Tensor::build(tensor.desc(), [&](void* data) {
    for (int64_t i = 0; i < tensor.count(); ++i)
      store_element(data, tensor.dtype(), i, is_replaced(i) ? value : values[i]);
  });
}

// None is near zero, so a window that holds a huge value has a huge result, and may err in proportion.
Var weight_of(Fixture& f, const Shape& shape) {
  const std::vector<double> values = f.random({f.dtype, shape}, -0.5, 0.5).to_vector<double>();
  return f.constant(Tensor::build({f.dtype, shape}, [&](void* data) {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      store_element(data, f.dtype, i, values[i] + std::copysign(0.25, values[i]));
  }));
}

// So far apart that no window holds two, and at many places within a tile.
Var with_outliers(Fixture& f, const Shape& shape, double value) {
  const int64_t width = shape.end()[-2], channels = shape.back();
  return f.input_of(with_value(f.random({f.dtype, shape}), value, [&](int64_t i) {
    const int64_t pixel = i / channels;
    return pixel % width % 13 == 5 && pixel / width % 11 == 0 && i % channels == pixel % channels;
  }));
}

struct Case {
  Shape x, w;
  opr::ConvBias::Param param;
  const char* algorithm;
};

TEST_CASE("a NaN, an infinity or a huge pixel stays within its windows and its group", "[algorithms]") {
  const Shape one{1, 1};
  const Case cases[] = {
      {{1, 14, 20, 16}, {16, 3, 3, 16}, {.pads_begin = one, .pads_end = one}, "winograd6"},
      {{1, 6, 9, 16}, {16, 3, 3, 16}, {.dilations = {1, 2}, .pads_begin = {2, 2}}, "winograd4"},
      {{1, 13, 20, 8}, {8, 5, 5, 8}, {.pads_begin = {2, 2}}, "winograd6"},
      {{1, 60, 8}, {8, 5, 8}, {.pads_begin = {4}}, "winograd8"},
      {{1, 24, 6, 8}, {8, 7, 1, 8}, {}, "winograd8"},
      {{1, 25, 33, 3}, {8, 7, 7, 3}, {.strides = {2, 2}, .pads_begin = {3, 3}}, "winograd_folded"},
      {{1, 4, 8, 20, 16}, {8, 3, 3, 3, 16}, {.pads_begin = {1, 1, 1}}, "winograd_folded"},
      {{1, 14, 22, 3}, {8, 3, 3, 3}, {.strides = {2, 2}, .pads_begin = one}, "gemm"},
      {{1, 13, 20, 6}, {12, 3, 3, 1}, {.pads_begin = one, .groups = 6}, "gemm"},
      {{1, 13, 20, 32}, {32, 3, 3, 4}, {.pads_begin = one, .pads_end = one, .groups = 8}, "depthwise"},
      {{1, 2, 20, 12}, {8, 1, 1, 3}, {.groups = 4}, "gemm"}};
  const auto [dtype, outlier] = GENERATE(table<DType, double>({{DType::Float32, NAN},
                                                               {DType::Float32, -INFINITY},
                                                               {DType::Float32, 9.97e36},
                                                               {DType::Float32, -9999},
                                                               {DType::Float16, INFINITY}}));
  for (Case c : cases) {
    CAPTURE(c.x, c.w);
    Fixture f(dtype);
    c.param.format = schema::Format::NHWC;
    const Var x = with_outliers(f, c.x, outlier);
    const Var y = opr::convolution(x, weight_of(f, c.w), c.param);
    const bool ran = check_algorithms(f, y, check_each_alone).contains(c.algorithm);
    CHECK(ran == (dtype == DType::Float32));

    const Shape y_shape = to_shape(y.shape()).value();
    const Var dy = with_outliers(f, y_shape, outlier);
    check_algorithms(f, apply<opr::ConvolutionBackwardData>(c.param, {weight_of(f, c.w), dy, x}),
                     check_each_alone);
    Shape bias(y_shape.size(), 1);
    bias.back() = c.w[0];
    const Vars inputs{x, weight_of(f, c.w), f.weight(bias), f.input(y_shape)};
    for (const auto kind : {schema::ActivationKind::Identity, schema::ActivationKind::Relu}) {
      c.param.activation = {kind, 0, 0};
      check_algorithms(f, opr::conv_bias(inputs, c.param), check_each_alone);
    }
  }
}

TEST_CASE("a huge pixel under the masked taps of a causal filter costs no digits", "[algorithms]") {
  const Case cases[] = {
      {{1, 13, 20, 8}, {8, 3, 3, 8}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}, "winograd4"},
      {{1, 13, 20, 8}, {8, 5, 5, 8}, {.pads_begin = {2, 2}, .pads_end = {2, 2}}, "winograd6"},
      {{1, 60, 8}, {8, 7, 8}, {.pads_begin = {3}, .pads_end = {3}}, "winograd8"},
      {{1, 24, 6, 8}, {8, 7, 1, 8}, {}, "winograd8"}};
  const double outlier = GENERATE(1e9, -9999);
  for (Case c : cases) {
    CAPTURE(c.x, c.w, outlier);
    Fixture f;
    c.param.format = schema::Format::NHWC;
    const int64_t channels = c.w.back(), taps = element_count(c.w) / c.w[0] / channels;
    const auto lies_ahead = [&](int64_t i) { return i / channels % taps > taps / 2; };
    const Var w = f.constant(with_value(weight_of(f, c.w).constant(), 0, lies_ahead));
    const Var y = opr::convolution(with_outliers(f, c.x, outlier), w, c.param);
    CHECK(check_algorithms(f, y, check_each_alone).contains(c.algorithm));
  }
}

TEST_CASE("a huge channel that an output weighs with zero hides no outlier from it", "[algorithms]") {
  constexpr int64_t kChannels = 16, kWidth = 20, kTaps = 9;
  const bool is_striped = GENERATE(false, true);
  Fixture f;
  // Every window holds a huge value of channel 0, which some outputs ignore.
  const auto is_huge = [&](int64_t i) {
    const int64_t pixel = i / kChannels;
    if (i % kChannels == 0) return !is_striped || pixel % kWidth % 3 == 0;
    return !is_striped && i % kChannels == 1 && pixel == 5 * kWidth + 5;
  };
  const auto is_ignored = [&](int64_t i) {
    return i % kChannels == 0 && (is_striped ? i / kChannels % 3 != 0 : i / kChannels / kTaps < 8);
  };
  const auto is_of_channel_0 = [&](int64_t i) { return i % kChannels == 0; };
  const Tensor positive = with_value(weight_of(f, {16, 3, 3, kChannels}).constant(), 0.5, is_of_channel_0);
  const Var x = f.input_of(with_value(f.random({f.dtype, {1, 14, kWidth, kChannels}}), 1e9, is_huge));
  const Var y =
      opr::convolution(x, f.constant(with_value(positive, 0, is_ignored)), {.format = schema::Format::NHWC});
  CHECK(check_algorithms(f, y, check_each_alone).contains("winograd6"));
}

TEST_CASE("a window of zeros gives exactly zero beside others", "[algorithms]") {
  Fixture f;
  const Var x =
      f.input_of(with_value(f.random({f.dtype, {1, 9, 16, 8}}), 0, [](int64_t i) { return i / 8 % 16 > 6; }));
  const auto judge = [](const Tensors& actual, const Tensors& expected) {
    CHECK(std::ranges::count(actual[0].to_vector<double>(), 0) ==
          std::ranges::count(expected[0].to_vector<double>(), 0));
  };
  const Var y = opr::convolution(x, f.weight({8, 3, 3, 8}), {.format = schema::Format::NHWC});
  CHECK(check_algorithms(f, y, judge).contains("winograd6"));
}

TEST_CASE("a huge pixel whose windows have no gradient leaves the filter's gradient alone", "[algorithms]") {
  Fixture f;
  const auto column_of = [](int64_t i) { return i / 8 % 12; };
  const Var x = f.input_of(
      with_value(f.random({f.dtype, {2, 9, 12, 8}}), 1e30, [&](int64_t i) { return column_of(i) == 4; }));
  const Var dy = f.input_of(with_value(f.random({f.dtype, {2, 9, 12, 8}}), 0,
                                       [&](int64_t i) { return std::abs(column_of(i) - 4) < 2; }));
  const opr::Convolution::Param param{.pad_mode = schema::PadMode::SameUpper, .format = schema::Format::NHWC};
  const Var dw = apply<opr::ConvolutionBackwardFilter>(param, {x, dy, f.input({8, 3, 3, 8})});
  CHECK(check_algorithms(f, dw, check_each_alone).contains("gemm"));
}

TEST_CASE("a feature costs a GEMM no digits beyond its own terms", "[algorithms]") {
  constexpr int64_t kSize = 256;
  Fixture f;
  const Tensor a =
      with_value(f.random({f.dtype, {48, kSize}}), 1.7e9, [](int64_t i) { return i % kSize == 3; });
  const Tensor b =
      with_value(f.random({f.dtype, {kSize, kSize}}), 0, [](int64_t i) { return i / kSize == 3; });
  const Var x = f.input_of(with_value(a, -INFINITY, [](int64_t i) { return i == 7; }));
  CHECK(check_algorithms(f, opr::matmul(x, f.constant(b)), check_each_alone).contains("gemm"));
}

TEST_CASE("Attention reads no key or value that is masked or lies ahead", "[algorithms]") {
  constexpr int64_t kKeys = 80, kUsed = 70, kSize = 16;
  const auto [dtype, garbage] = GENERATE(
      table<DType, double>({{DType::Float32, NAN}, {DType::Float32, 3e38}, {DType::Float16, INFINITY}}));
  const bool causal = GENERATE(false, true);
  Fixture f(dtype);
  const Tensor k = f.random({dtype, {1, kKeys, 1, kSize}}), v = f.random({dtype, {1, kKeys, 1, kSize}});
  const auto spoiled = [&, value = garbage](const Tensor& clean) {
    return f.input_of(with_value(clean, value, [](int64_t i) { return i / kSize >= kUsed; }));
  };
  // Query 0 sees no key.
  const Var bias = f.input_of(with_value(f.random({dtype, {kUsed, kKeys}}), -INFINITY, [&](int64_t i) {
    return i < kKeys || (!causal && i % kKeys >= kUsed);
  }));
  const Var q = f.input({1, kUsed, 2, kSize});
  const Var y = opr::attention({q, spoiled(k), spoiled(v), bias}, {.causal = causal});
  check_algorithms(f, y, check_each_alone);
  const Tensors results =
      f.run(f.finish({y, opr::attention({q, f.input_of(k), f.input_of(v), bias}, {.causal = causal})}));
  CHECK(results[0] == results[1]);
  CHECK(std::ranges::count(results[0].to_vector<double>(), 0) == 2 * kSize);
}

TEST_CASE("a later value that is NaN leaves earlier queries alone", "[algorithms]") {
  Fixture f(GENERATE(DType::Float32, DType::Float16));
  const Var v =
      f.input_of(with_value(f.random({f.dtype, {1, 70, 1, 8}}), NAN, [](int64_t i) { return i / 8 == 40; }));
  const Var y = opr::attention({f.input({1, 70, 1, 8}), f.input({1, 70, 1, 8}), v}, {.causal = true});
  check_algorithms(f, y, check_each_alone);
  CHECK(std::ranges::count_if(f.values_of(y), [](double value) { return std::isnan(value); }) == 30 * 8);
}

TEST_CASE("each kind of mask treats a NaN in a key as the reference does", "[algorithms]") {
  Fixture f(GENERATE(DType::Float32, DType::Float16));
  const Var k =
      f.input_of(with_value(f.random({f.dtype, {2, 9, 1, 8}}), NAN, [](int64_t i) { return i == 20; }));
  const Var bias = f.input_of(with_value(f.random({DType::Float32, {70, 9}}), GENERATE(-1e30, -INFINITY),
                                         [](int64_t i) { return i < 9 || i % 18 == 2; }));
  for (const schema::AttentionMask mask : schema::EnumValuesAttentionMask()) {
    for (const bool zeroes : {false, true}) {
      const Vars inputs{f.input({2, 70, 1, 8}), k, f.input({2, 9, 1, 8}), bias};
      check_algorithms(f, opr::attention(inputs, {.mask = mask, .zero_nan_weights = zeroes}),
                       check_each_alone);
    }
  }
}

}  // namespace
}  // namespace graven::test
