#include "opr/normalization.h"
#include "opr/pooling.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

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

TEST_CASE("the gradient of max pooling goes to the first of equal pixels", "[algorithms]") {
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
