#include "opr/convolution.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

std::set<std::string> check(const Shape& x, const Shape& w, opr::Convolution::Param param) {
  param.format = schema::Format::NHWC;
  Fixture f;
  const Var image = f.input(x);
  const Var filter = f.input(w);
  const Var dy = f.input(to_shape(opr::convolution(image, filter, param).shape()).value());
  return check_algorithms(f, apply<opr::ConvolutionBackwardFilter>(param, {image, dy, filter}));
}

TEST_CASE("the filter's gradient matches the reference", "[algorithms]") {
  CHECK(check({3, 21, 19, 3}, {10, 7, 7, 3}, {.strides = {2, 2}, .pads_begin = {3, 3}, .pads_end = {3, 2}})
            .contains("gemm"));
  CHECK(check({2, 3, 4, 150}, {7, 2, 1, 150}, {}).contains("gemm"));
  CHECK(check({5, 13, 14, 6}, {9, 3, 2, 2}, {.dilations = {2, 3}, .pads_end = {4, 4}, .groups = 3})
            .contains("gemm"));
  CHECK(check({1, 4, 5, 6, 3}, {5, 2, 3, 3, 3}, {.strides = {1, 2, 1}, .pads_begin = {1, 1, 1}})
            .contains("gemm"));
  CHECK(check({2, 9, 11, 19}, {19, 3, 5, 1},
              {.strides = {2, 3}, .pads_begin = {4, 7}, .pads_end = {1, 6}, .groups = 19})
            .contains("depthwise"));
}

TEST_CASE("BatchNorm in training and its gradient match the reference", "[algorithms]") {
  Fixture f;
  const Shape channels{1, 1, 1, 19};
  const Var x = f.input({3, 9, 11, 19}, 4, 6);
  const opr::BatchNorm::Param param{.mode = schema::BatchNormMode::Training};
  const Vars statistics{f.input(channels), f.input(channels), f.input(channels), f.input(channels, 0, 1)};
  CHECK(check_algorithms(
            f, opr::batch_norm({x, statistics[0], statistics[1], statistics[2], statistics[3]}, param)[0])
            .contains("vector"));
  CHECK(check_algorithms(f, opr::batch_norm({x, statistics[0], statistics[1]}, param)[0]).contains("vector"));
  const Vars operands{x,
                      f.input({3, 9, 11, 19}),
                      f.input(channels, 4, 6),
                      statistics[3],
                      statistics[0],
                      f.constant(f.random({DType::UInt8, {0}}))};
  CHECK(check_algorithms(f, apply<opr::BatchNormBackward>(param, operands)).contains("vector"));
}

TEST_CASE("the gradient of max pooling goes to the first of equal cells", "[algorithms]") {
  Fixture f;
  const std::vector<int64_t> tied = f.random({DType::Int64, {2, 7, 8, 37}}, -2, 2).to_vector<int64_t>();
  const Var x = f.input_of(Tensor::of({2, 7, 8, 37}, std::vector<float>(tied.begin(), tied.end())));
  const opr::Pooling::Param param{.window = {3, 3},
                                  .strides = {2, 2},
                                  .pads_begin = {1, 1},
                                  .pads_end = {1, 1},
                                  .format = schema::Format::NHWC};
  const Var y = f.input_of(f.run(f.finish({opr::pooling(x, param)}))[0]);
  CHECK(check_algorithms(f, apply<opr::PoolingBackward>(param, {x, y, f.input({2, 4, 4, 37})}))
            .contains("channels"));
}

}  // namespace
}  // namespace graven::test
