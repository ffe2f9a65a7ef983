// The reference kernels against values worked out from the definitions.
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/reduce.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

using Values = std::vector<double>;
using enum schema::PoolingMode;

Var row(Fixture& f, const Values& values) {
  return f.input_of(Tensor::of({1, 1, std::ssize(values)}, values));
}

TEST_CASE("Convolution pads, strides, dilates and flips") {
  Fixture f;
  const Var x = row(f, {1, 2, 3, 4, 5});
  const Var w = row(f, {1, 10});
  CHECK(f.values_of(opr::convolution(x, w)) == Values{21, 32, 43, 54});
  CHECK(f.values_of(opr::convolution(x, w, {.mode = schema::ConvolutionMode::Convolution})) ==
        Values{12, 23, 34, 45});
  CHECK(f.values_of(
            opr::convolution(x, w, {.strides = {2}, .dilations = {2}, .pads_begin = {1}, .pads_end = {2}})) ==
        Values{20, 42, 4});
  CHECK(f.values_of(opr::convolution(x, w, {.strides = {2}, .pad_mode = schema::PadMode::SameUpper})) ==
        Values{21, 43, 5});
  CHECK(f.values_of(opr::convolution(x, w, {.strides = {2}, .pad_mode = schema::PadMode::SameLower})) ==
        Values{10, 32, 54});
  CHECK_REFUSED(opr::convolution(x, w, {.dilations = {5}}), "spans 6 pixels");
}

TEST_CASE("Pooling treats padding by its mode") {
  Fixture f;
  const Var x = row(f, {-6, -12, -18, -24});
  const auto pooled = [&](schema::PoolingMode mode) {
    return f.values_of(opr::pooling(x, {.mode = mode,
                                        .window = {3},
                                        .strides = {2},
                                        .pads_begin = {1},
                                        .pads_end = {1},
                                        .ceil_mode = true}));
  };
  CHECK(pooled(Max) == Values{-6, -12, -24});
  CHECK(pooled(Average) == Values{-6, -18, -12});
  CHECK(pooled(AverageExcludePadding) == Values{-9, -18, -24});
  // No window starts in the padding at the end.
  CHECK(opr::pooling(x, {.window = {2}, .strides = {2}, .pads_end = {1}, .ceil_mode = true}).shape()[2] == 2);
  CHECK(f.values_of(opr::adaptive_pooling(row(f, {0, 3, 6, 9, 12}), {3}, {.mode = Average})) ==
        Values{1.5, 6, 10.5});
  CHECK_REFUSED(f.values_of(opr::pooling(x, {.window = {1}, .pads_begin = {1}})), "wholly in the padding");
}

TEST_CASE("BatchNorm in training updates with the unbiased variance") {
  Fixture f;
  const Vars inputs{row(f, {1, 5}), row(f, {3}), row(f, {10}), row(f, {7}), row(f, {4})};
  const Vars out =
      opr::batch_norm(inputs, {.mode = schema::BatchNormMode::Training, .epsilon = 0, .momentum = 0.25});
  const Values expected[] = {{7, 13}, {6}, {5}, {3}, {0.5}};
  for (size_t index = 0; index < 5; ++index) CHECK(f.values_of(out.at(index)) == expected[index]);
  CHECK(f.values_of(opr::batch_norm(inputs, {.epsilon = 0})[0]) == Values{1, 7});
}

TEST_CASE("integer arithmetic is defined for every operand") {
  Fixture f;
  const Var a = f.input_of(Tensor::of<int32_t>({4}, {-7, 7, INT32_MIN, 5}));
  const Var b = f.input_of(Tensor::of<int32_t>({4}, {2, -2, -1, 0}));
  CHECK(f.values_of(a / b) == Values{-3, -3, INT32_MIN, 0});
  CHECK(f.values_of(opr::elemwise(ElemwiseMode::Modulo, {a, b})) == Values{1, -1, 0, 0});
  CHECK(f.values_of(opr::elemwise(ElemwiseMode::Remainder, {a, b})) == Values{-1, 1, 0, 0});
}

TEST_CASE("reducing nothing gives the identity") {
  Fixture f;
  const Var empty = f.input({2, 0});
  CHECK(f.values_of(opr::sum(empty, {1})) == Values{0, 0});
  CHECK(f.values_of(opr::reduce(schema::ReduceMode::Max, empty, {0, 1})) == Values{-INFINITY});
  CHECK(f.values_of(opr::sum(empty, {0})).empty());
}

}  // namespace
}  // namespace graven::test
