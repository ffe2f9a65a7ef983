#include "opr/elemwise.h"
#include "passes/load_time/narrow_matmul.h"
#include "passes/passes.h"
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

// Values that rounding to 8 bits leaves as they are: each 96 have a scale of their own, and each 16 reach its
// limit.
Tensor already_rounded(Fixture& f, int64_t rows, int64_t columns) {
  std::vector<float> values;
  for (const double level : f.random({Int32, {rows, columns}}, -127, 128).to_vector<double>()) {
    const int64_t row = std::ssize(values) / columns, column = std::ssize(values) % columns;
    const double scale = static_cast<double>(1 + (row + column / 96) % 5) / 256;
    values.push_back(static_cast<float>((column % 16 == 0 ? std::copysign(127, level) : level) * scale));
  }
  return Tensor::of({rows, columns}, values);
}

Tensor with_element(const Tensor& x, int64_t at, double value) {
  return Tensor::build(x.desc(), [&](void* data) {
    std::ranges::copy(x.bytes(), static_cast<std::byte*>(data));
    store_element(data, x.dtype(), at, value);
  });
}

TEST_CASE("block-quantised products agree with the reference", "[algorithms]") {
  const int64_t bits = GENERATE(2, 4, 8);
  const std::pair<int64_t, BlockCase> cases[] = {
      {1, {.rows = 1, .columns = 1, .format = {.block_size = 16}}},
      {1, {.rows = 130, .columns = 256, .format = {.block_size = 128}, .zero_points = UInt8}},
      {1, {.rows = 700, .columns = 200, .format = {.block_size = 128}, .scales = Float16}},
      {2, {.rows = 67, .columns = 75, .zero_points = Float32, .is_fed = true}},
      {5,
       {.rows = 20, .columns = 900, .format = {.block_size = 256}, .zero_points = UInt8, .scales = Float16}},
      {7, {.rows = 33, .columns = 1100, .format = {.block_size = 48}}},
      {200, {.rows = 18, .columns = 384}},
      {151, {.rows = 70, .columns = 32, .zero_points = UInt8}},
  };
  for (auto [m, w] : cases) {
    CAPTURE(bits, m, w.rows, w.columns);
    w.format.bits = bits;
    w.format.may_round_x = true;
    Fixture f;
    const Var x = f.input_of(already_rounded(f, m, w.columns));
    const std::set<std::string> ran =
        check_algorithms(f, opr::block_quantized_matmul(x, block_quantized(f, w)));
    CHECK((ran.contains("gemm") && ran.contains("gemv")));
  }
}

TEST_CASE("x is rounded only where the node allows it, and by half a step at most", "[algorithms]") {
  const auto within_rounding = [](const Tensors& actual, const Tensors& expected) {
    CHECK(relative_error(actual[0], expected[0]) < 0.005);
  };
  Fixture f;
  const Var x = f.input({9, 100});
  CHECK_FALSE(
      check_algorithms(f, opr::block_quantized_matmul(x, block_quantized(f, {40, 100}))).contains("int8"));
  const Var y = opr::block_quantized_matmul(x, block_quantized(f, {40, 100, {.may_round_x = true}}));
  check_algorithms(f, y, within_rounding);
}

TEST_CASE("the largest codes and bytes do not saturate", "[algorithms]") {
  const int64_t bits = GENERATE(4, 8);
  const double byte = GENERATE(0, 255);
  Fixture f;
  const opr::BlockQuantizedMatrix w{{.bits = bits, .block_size = 128, .may_round_x = true},
                                    f.constant(Tensor::filled({UInt8, {3, 1, 16 * bits}}, byte)),
                                    f.weight({3, 1})};
  for (const double value : {-1, 1})
    check_algorithms(f,
                     opr::block_quantized_matmul(f.input_of(Tensor::filled({Float32, {4, 128}}, value)), w));
}

TEST_CASE("what is not finite reaches only the results that read it", "[algorithms]") {
  const auto same_places = [](const Tensors& actual, const Tensors& expected) {
    const auto finite_part = [](const Tensor& y) {
      std::vector<float> values;
      for (const double value : y.to_vector<double>())
        values.push_back(std::isfinite(value) ? static_cast<float>(value) : NAN);
      return Tensors{Tensor::of(y.shape(), values)};
    };
    check_close(finite_part(actual[0]), finite_part(expected[0]));
  };
  const double poison = GENERATE(NAN, INFINITY);
  Fixture f;
  const Var x = f.input_of(with_element(already_rounded(f, 7, 75), 3 * 75 + 1, poison));
  opr::BlockQuantizedMatrix w = block_quantized(f, {37, 75, {.may_round_x = true}});
  w.scales = f.constant(with_element(w.scales.constant(), 17, poison));
  check_algorithms(f, opr::block_quantized_matmul(x, w), same_places);
  for (const DType dtype : {Float16, BFloat16}) {
    const Var b = f.constant(with_element(f.random({dtype, {75, 37}}), 40, poison));
    check_algorithms(f, apply<passes::load_time::NarrowMatMul>({}, {x, b}));
  }
}

TEST_CASE("a block-quantised product takes in the bias, residual and activation after it", "[algorithms]") {
  for (const int64_t m : {1, 2, 9}) {
    Fixture f;
    const Var y = opr::block_quantized_matmul(f.input({m, 400}), block_quantized(f, {83, 400}));
    const Var sum = y + f.weight({83}) + f.input({m, 83});
    const Var result = m == 2 ? opr::relu(sum) : opr::elemwise(ElemwiseMode::Gelu, {sum});
    CHECK(check_algorithms(passes::fuse_elemwise(*f.finish({result}))).contains("float_epilogue"));
  }
}

TEST_CASE("products with 16-bit weights agree with the reference", "[algorithms]") {
  using Kind = schema::ActivationKind;
  const DType dtype = GENERATE(Float16, BFloat16);
  const bool is_transposed = GENERATE(false, true);
  const std::tuple<int64_t, int64_t, int64_t, Kind> cases[] = {{1, 1, 1, Kind::Identity},
                                                               {1, 333, 150, Kind::Silu},
                                                               {3, 17, 401, Kind::Relu},
                                                               {26, 70, 800, Kind::Gelu}};
  for (const auto& [m, n, k, kind] : cases) {
    Fixture f;
    const Var b = f.constant(f.random({dtype, is_transposed ? Shape{n, k} : Shape{k, n}}));
    const Var y =
        apply<passes::load_time::NarrowMatMul>({.transpose_b = is_transposed, .activation = {kind, 0, 0}},
                                               {f.input({1, m, k}), b, f.weight({n}), f.input({1, m, n})});
    CHECK(check_algorithms(f, y) == std::set<std::string>{"gemm", "gemv"});
  }
}

TEST_CASE("rows of a block-quantised matrix agree with the reference", "[algorithms]") {
  const int64_t bits = GENERATE(2, 4, 8);
  for (const std::optional<DType> zero_points : {std::optional<DType>(), {UInt8}, {Float32}}) {
    Fixture f;
    const opr::BlockQuantizedMatrix w = block_quantized(f, {11, 75, {.bits = bits}, zero_points});
    const Var indices = f.input_of(f.random({Int32, {5, 20}}, -11, 11));
    CHECK(check_algorithms(f, opr::block_quantized_gather(w, indices, 75)).contains("rows"));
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
