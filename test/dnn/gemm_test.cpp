#include <hwy/targets.h>

#include "dnn/cpu/gemm/sparse.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "runtime/context.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

std::vector<float> random_values(Fixture& f, const Shape& shape, double low, double high) {
  const std::vector<double> values = f.random({DType::Float32, shape}, low, high).to_vector<double>();
  return {values.begin(), values.end()};
}

// About `density` of them are not zero.
std::vector<float> rectified_values(Fixture& f, const Shape& shape, double density = 0.4) {
  std::vector<float> values = random_values(f, shape, density - 1, density);
  for (float& value : values) value = std::max(value, 0.0F);
  return values;
}

Var rectified(Fixture& f, const Shape& shape, double density = 0.4) {
  return f.input_of(Tensor::of(shape, rectified_values(f, shape, density)));
}

void check_sparse(const Fixture& f, Var y) {
  CHECK(check_algorithms(f, y).contains("gemm_sparse") == ((hwy::SupportedTargets() & HWY_AVX2) != 0));
}

TEST_CASE("the sparse micro-kernel matches the reference at every width", "[algorithms]") {
  const opr::MatMul::Param param{.activation = {schema::ActivationKind::Gelu, 0, 0}};
  for (int64_t columns = 1; columns < 210; columns += 7) {
    for (const auto& [rows, depth] : {std::pair(1, 130), {2, 5}, {3, 64}, {13, 71}}) {
      Fixture f;
      const Vars inputs{rectified(f, {2, rows, depth}), f.weight({2, depth, columns}), f.weight({columns}),
                        f.input({2, rows, columns})};
      check_sparse(f, apply<opr::MatMul>(param, inputs));
    }
  }
}

TEST_CASE("the sparse micro-kernel takes any share of zeros, in any of its blocks", "[algorithms]") {
  constexpr int64_t kRows = 250;
  constexpr int64_t kDepth = 1100;
  Fixture f;
  std::vector<float> a = rectified_values(f, {kRows, kDepth}, GENERATE(0.01, 0.68, 1.0));
  std::fill_n(a.begin(), kRows / 2 * kDepth, GENERATE(0.0F, -0.5F));
  check_sparse(f, opr::matmul(f.input_of(Tensor::of({kRows, kDepth}, a)), f.weight({kDepth, 130})));
}

TEST_CASE("sparse convolutions match the reference", "[algorithms]") {
  for (int64_t groups : {1, 2}) {
    for (int64_t channels : {5, 64, 70}) {
      Fixture f;
      const opr::ConvBias::Param param{.strides = {2, 1},
                                       .pads_begin = {1, 2},
                                       .pads_end = {1, 0},
                                       .groups = groups,
                                       .format = schema::Format::NHWC,
                                       .activation = {schema::ActivationKind::Clip, 0, 1}};
      check_sparse(f, opr::conv_bias({rectified(f, {2, 6, 7, channels * groups}),
                                      f.weight({134, 3, 3, channels}), f.weight({1, 1, 1, 134})},
                                     param));
    }
  }
}

TEST_CASE("skipping zeros hides no NaN", "[algorithms]") {
  constexpr int64_t kDepth = 140;
  constexpr int64_t kColumns = 110;
  const int64_t rows = GENERATE(1, 20);
  Fixture f;
  std::vector<float> a = rectified_values(f, {rows, kDepth});
  std::vector<float> b = random_values(f, {kDepth, kColumns}, -1, 1);
  a[kDepth - 1] = 0;
  SECTION("of the input") {
    a[70] = NAN;
  }
  SECTION("of a weight, or of zero times an infinite one") {
    b.back() = GENERATE(NAN, INFINITY);
  }
  check_sparse(f, opr::matmul(f.input_of(Tensor::of({rows, kDepth}, a)),
                              f.input_of(Tensor::of({kDepth, kColumns}, b))));
}

TEST_CASE("GEMV matches the reference at every width", "[algorithms]") {
  const opr::MatMul::Param param{.activation = {schema::ActivationKind::Silu, 0, 0}};
  for (int64_t n = 1; n < 600; n += 13) {
    for (const auto& [m, k] : {std::pair(1, 70), {2, 5}, {3, 1100}}) {
      Fixture f;
      const Vars inputs{f.input({m, k}), f.weight({k, n}), f.weight({n}), f.input({m, n})};
      CHECK(check_algorithms(f, apply<opr::MatMul>(param, inputs)).contains("gemv"));
    }
  }
  Fixture f;
  const opr::Convolution::Param padded{
      .pad_mode = schema::PadMode::SameUpper, .groups = 2, .format = schema::Format::NHWC};
  CHECK(check_algorithms(f, opr::convolution(f.input({1, 1, 2, 300}), f.weight({90, 3, 3, 150}), padded))
            .contains("gemv"));
}

TEST_CASE("the micro-kernels agree to the last bit, on one packed weight") {
  constexpr int64_t kK = 2500;
  Fixture f;
  const Tensor many = Tensor::of({40, kK}, rectified_values(f, {40, kK}));
  const Var x = f.input_of(many, Dims{Dim::symbol("m"), kK});
  const GraphPtr graph = f.finish({opr::matmul(opr::relu(x), f.weight({kK, 200}))});
  const auto model = std::make_shared<runtime::Model>(graph, dnn::open_device({}));
  runtime::Context context(model);
  const auto first_row_of = [&](int64_t m) {
    context.set_input(0, DType::Float32, Shape{m, kK}, many.data());
    context.run();
    std::vector<double> values = context.share_output(0).to_vector<double>();
    values.resize(200);
    return values;
  };
  const std::vector<double> alone = first_row_of(1);
  CHECK(first_row_of(7) == alone);
  CHECK(first_row_of(40) == alone);
  CHECK(model->weights().packed_weights().size() == 1);
}

struct LastStep {
  LastStep(Fixture& f, Var y, int threads) {
    runtime::Context context(
        std::make_shared<runtime::Model>(f.finish({y}), dnn::open_device({"cpu", threads})));
    context.set_input(0, f.inputs[0]);
    context.run([&](const runtime::Step& step, FunctionRef<void()> run_step) {
      algorithm = step.bound->name;
      has_rectified_input = step.bound->problem.has_rectified_input;
      run_step();
    });
  }

  std::string algorithm;
  bool has_rectified_input = false;
};

TEST_CASE("the rule leaves Winograd only where zeros can be skipped") {
  Fixture f;
  const Var y = opr::convolution(opr::relu(f.input({1, 8, 8, 64})), f.weight({64, 3, 3, 64}),
                                 {.pad_mode = schema::PadMode::SameUpper, .format = schema::Format::NHWC});
  const std::string algorithm = LastStep(f, y, GENERATE(1, 2, 8)).algorithm;
  const bool can_skip = dnn::cpu::has_sparse_gemm();
  CHECK(((can_skip && algorithm.starts_with("gemm")) || algorithm.starts_with("winograd")));
}

TEST_CASE("a plan knows which inputs are rectified") {
  Fixture f;
  const Var x = f.input({4, 8});
  const auto layer = [&](schema::ActivationKind kind, double low) {
    return opr::matmul(x, f.weight({8, 8}), {.activation = {kind, low, 6}});
  };
  const auto is_rectified = [&](Var input) {
    return LastStep(f, opr::matmul(input, f.weight({input.shape()[1].value(), 3})), 1).has_rectified_input;
  };
  using enum schema::ActivationKind;
  switch (GENERATE(0, 1, 2, 3, 4)) {
    case 0: CHECK(is_rectified(opr::transpose(layer(Relu, 0), {1, 0}))); break;
    case 1: CHECK(is_rectified(opr::concat({opr::relu(x), layer(Clip, 0)}, 1))); break;
    case 2: CHECK(!is_rectified(opr::concat({opr::relu(x), x}, 1))); break;
    case 3: CHECK(!is_rectified(layer(Clip, -6))); break;
    default: CHECK(!is_rectified(opr::relu(x) + x));
  }
}

}  // namespace
}  // namespace graven::test
