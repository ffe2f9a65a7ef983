#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/reduce.h"
#include "opr/selection.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

TEST_CASE("Pooling matches the reference", "[algorithms]") {
  const opr::Pooling::Param params[] = {
      {.window = {3, 3}, .strides = {2, 2}, .pads_begin = {1, 1}, .pads_end = {1, 1}},
      {.window = {2, 3}, .strides = {2, 3}, .pads_end = {0, 1}, .ceil_mode = true},
      {.window = {3, 2}, .dilations = {2, 3}, .pad_mode = schema::PadMode::SameUpper},
      {.window = {9, 11}},
      {.window = {3, 2, 3}, .strides = {2, 1, 2}, .dilations = {1, 2, 1}, .pads_begin = {1, 0, 1}},
      {.window = {2, 2, 2}, .strides = {2, 2, 2}, .dilations = {2, 1, 1}, .ceil_mode = true},
  };
  for (opr::Pooling::Param param : params) {
    for (schema::PoolingMode mode : schema::EnumValuesPoolingMode()) {
      param.mode = mode;
      param.format = schema::Format::NHWC;
      Fixture f;
      const Shape x = param.window.size() == 3 ? Shape{2, 6, 5, 7, 19} : Shape{2, 9, 11, 75};
      CHECK(check_algorithms(f, opr::pooling(f.input(x, -3, 1), param)).contains("vector"));
    }
  }
}

TEST_CASE("Reduce matches the reference", "[algorithms]") {
  using enum schema::ReduceMode;
  const std::pair<Shape, Axes> cases[] = {
      {{2, 7, 7, 75}, {1, 2}}, {{1, 999, 130}, {1}}, {{3, 5, 9}, {2}},          {{5000, 3}, {0}},
      {{2, 9001}, {0, 1}},     {{4, 1, 3}, {1}},     {{700, 49}, {1}},          {{30, 9, 100}, {0, 2}},
      {{1500, 3}, {1}},        {{90, 9, 5}, {1}},    {{6, 5, 30, 7, 3}, {1, 3}}};
  for (const auto& [shape, axes] : cases) {
    for (DType dtype : {DType::Float32, DType::Float64, DType::Int32, DType::UInt8}) {
      for (schema::ReduceMode mode : {Sum, Mean, Max, Min}) {
        Fixture f(dtype);
        const Var x = is_float(dtype) ? f.input(shape, -3, 1) : f.input(shape, 0, 250);
        CHECK(check_algorithms(f, opr::reduce(mode, x, axes)).contains("loop"));
      }
    }
  }
  for (DType dtype : {DType::Float32, DType::Float64}) {
    Fixture f(dtype);
    CHECK(check_algorithms(f, opr::reduce(Product, f.input({70, 33}, 0.9, 1.1), {1})).contains("loop"));
  }
}

TEST_CASE("the extremes of a long row tell a NaN from infinities of both signs", "[algorithms]") {
  for (const float last : {1.0F, NAN}) {
    for (const size_t place : {0, 40, 70, 99}) {
      std::vector<float> values(100, 2);
      values[3] = INFINITY;
      values[19] = -INFINITY;
      values[place] = last;
      Fixture f;
      const Var x = f.input_of(Tensor::of({100}, values));
      for (const auto mode : {schema::ReduceMode::Max, schema::ReduceMode::Min})
        CHECK(check_algorithms(f, opr::reduce(mode, x, {0})).contains("loop"));
    }
  }
}

TEST_CASE("a long sum does not drift", "[algorithms]") {
  const auto [shape, axis] =
      GENERATE(table<Shape, int64_t>({{{1 << 22}, 0}, {{1 << 20, 3}, 0}, {{3000, 2000}, 0}}));
  Fixture f;
  const Var x = f.input_of(Tensor::of(shape, std::vector(element_count(shape), 0.1F)));
  const Tensor means = f.run(f.finish({opr::mean(x, {axis})}), "cpu")[0];
  for (double mean : means.to_vector<double>()) REQUIRE(std::fabs(mean - 0.1) < 3e-7);
}

TEST_CASE("running sums and products match the reference", "[algorithms]") {
  for (DType dtype : {DType::Float32, DType::Int32}) {
    for (int flags = 0; flags < 8; ++flags) {
      for (int64_t axis : {0, 1, 2}) {
        Fixture f(dtype);
        const opr::Cumulative::Param param{
            .axis = axis, .product = (flags & 1) != 0, .exclusive = (flags & 2) != 0, .reverse = flags >= 4};
        for (const Shape& shape : {Shape{3, 31, 19}, Shape{9, 4, 2}, Shape{2, 3, 2100}}) {
          if (axis == 2 && param.product && shape[2] > 100) continue;  // It would overflow.
          CHECK(check_algorithms(f, apply<opr::Cumulative>(param, {f.input(shape, 1, 4)})).contains("lines"));
        }
      }
    }
  }
}

TEST_CASE("BatchNorm with given statistics matches the reference", "[algorithms]") {
  Fixture f(GENERATE(DType::Float16, DType::Float32, DType::Float64));
  const Shape channel = GENERATE(Shape{1, 5, 1, 1}, Shape{1, 1, 1, 19});
  const Vars operands{f.input({2, 5, 33, 19}), f.input(channel), f.input(channel), f.input(channel),
                      f.input(channel, 0.5, 2)};
  CHECK(check_algorithms(f, opr::batch_norm(operands, {})[0]).contains("loop"));
}

TEST_CASE("a maximum passes NaN on", "[algorithms]") {
  for (size_t position = 0; position < 18; ++position) {
    std::vector<float> values(18, 1);
    values[position] = NAN;
    Fixture f;
    const Var x = f.input_of(Tensor::of({1, 2, 3, 3}, values));
    CHECK(!check_algorithms(f, opr::reduce(schema::ReduceMode::Max, x, {1, 2, 3})).empty());
    CHECK(!check_algorithms(f, opr::pooling(x, {.window = {2, 2}, .format = schema::Format::NHWC})).empty());
  }
}

TEST_CASE("Softmax matches the reference", "[algorithms]") {
  for (int64_t axis : {0, 1, 2}) {
    Fixture f;
    const Var x = f.input({13, 19, 37}, 990, 1010);
    CHECK(check_algorithms(f, opr::softmax(x, axis)).contains("vector"));
    CHECK(check_algorithms(f, opr::log_softmax(x, axis)).contains("vector"));
  }
  Fixture f;
  const Var masked = f.input_of(Tensor::of<float>({3, 2}, {-INFINITY, 1, -INFINITY, -INFINITY, -3e38F, 2}));
  CHECK(check_algorithms(f, opr::softmax(masked)).contains("loop"));
  std::vector<float> wide(48, -INFINITY);
  wide[1] = 1, wide[32] = -3e38F, wide[33] = 2;
  CHECK(check_algorithms(f, opr::softmax(f.input_of(Tensor::of({3, 16}, wide)))).contains("vector"));
}

}  // namespace
}  // namespace graven::test
