#include "test/support/algorithms.h"
#include "test/support/block_quantized.h"

namespace graven::test {
namespace {

using enum DType;

TEST_CASE("the first code of a byte lies in its lowest bits") {
  Fixture f;
  const opr::BlockQuantizedMatrix w{
      {.bits = 4, .block_size = 16},
      f.constant(Tensor::of<uint8_t>({1, 1, 8}, {0xF0, 0x89, 0, 0, 0, 0, 0, 0})),
      f.constant(Tensor::of<float>({1, 1}, {0.5F}))};
  const Var row = opr::block_quantized_gather(w, f.input_of(Tensor::of<int64_t>({}, {0})), 4);
  CHECK(f.values_of(row) == std::vector<double>{-4, 3.5, 0.5, 0});
}

TEST_CASE("block-quantised GEMV and GEMM agree with the reference", "[algorithms]") {
  const int64_t bits = GENERATE(2, 4, 8);
  const std::pair<int64_t, BlockCase> cases[] = {
      {1, {.rows = 1, .columns = 1, .format = {.block_size = 16}}},
      {1, {.rows = 130, .columns = 256, .format = {.block_size = 128}, .zero_points = UInt8}},
      {2, {.rows = 67, .columns = 75, .zero_points = Float32, .is_fed = true}},
      {7, {.rows = 33, .columns = 1100, .format = {.block_size = 48}}},
      {151, {.rows = 70, .columns = 32, .zero_points = UInt8}},
  };
  for (auto [m, w] : cases) {
    CAPTURE(bits, m, w.rows, w.columns);
    w.format.bits = bits;
    Fixture f;
    const Var y = opr::block_quantized_matmul(f.input({m, w.columns}), block_quantized(f, w));
    const std::set<std::string> ran = check_algorithms(f, y);
    CHECK((ran.contains("gemm") && ran.contains("gemv")));
  }
}

TEST_CASE("block-quantised operators refuse codes that do not fit") {
  Fixture f;
  opr::BlockQuantizedMatrix w = block_quantized(f, {.rows = 3, .columns = 64});
  CHECK_THROWS_AS(opr::block_quantized_matmul(f.input({2, 65}), w), Error);
  CHECK_THROWS_AS(opr::block_quantized_gather(w, f.input_of(Tensor::of<int64_t>({}, {0})), 32), Error);
  w.format.bits = 3;
  CHECK_THROWS_AS(opr::block_quantized_matmul(f.input({2, 64}), w), Error);
}

}  // namespace
}  // namespace graven::test
