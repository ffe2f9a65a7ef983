#include "opr/matmul.h"

#include "test/support/algorithms.h"

namespace graven::test {
namespace {

TEST_CASE("MatMul matches the reference at every tile size", "[algorithms]") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  for (int64_t rows : {1, 2, 3, 4, 5, 6, 7, 13, 49}) {
    for (int64_t columns : {1, 8, 15, 16, 33, 48, 70}) {
      Fixture f(dtype);
      const Vars inputs{f.input({rows, 11}, 0, 1), f.weight({11, columns}, 0, 1), f.weight({columns}),
                        f.input({rows, columns})};
      CHECK(check_algorithms(f, apply<opr::MatMul>({}, inputs)).contains("gemm"));
    }
  }
}

TEST_CASE("MatMul matches the reference with batches, transposes and depth", "[algorithms]") {
  const std::pair<Shape, Shape> cases[] = {
      {{9, 1300}, {1300, 21}},   {{300, 40}, {40, 150}}, {{2, 3, 5, 7}, {7, 4}}, {{5, 7}, {3, 7, 18}},
      {{2, 1, 5, 7}, {3, 7, 4}}, {{4, 6, 1}, {4, 1, 9}}, {{3, 1, 8}, {1, 8, 1}},
  };
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  const bool transpose_a = GENERATE(false, true);
  const bool transpose_b = GENERATE(false, true);
  for (auto [a, b] : cases) {
    if (transpose_a) std::swap(a.end()[-1], a.end()[-2]);
    if (transpose_b) std::swap(b.end()[-1], b.end()[-2]);
    Fixture f(dtype);
    const opr::MatMul::Param param{.transpose_a = transpose_a,
                                   .transpose_b = transpose_b,
                                   .activation = {schema::ActivationKind::Gelu, 0, 0}};
    const Var left = f.input(a);
    CHECK(check_algorithms(f, opr::matmul(left, f.input(b), param)).contains("gemm"));
    CHECK(check_algorithms(f, opr::matmul(left, f.weight(b), param)).contains("gemm"));
  }
}

TEST_CASE("MatMul on unpacked operands matches the reference in every type", "[algorithms]") {
  using enum DType;
  const std::pair<Shape, Shape> cases[] = {{{1, 70}, {70, 1301}},    {{7, 37}, {37, 251}},
                                           {{50, 9}, {9, 5}},        {{1100, 41}, {41, 1}},
                                           {{90, 3, 3}, {90, 3, 3}}, {{1, 999}, {999, 1}}};
  const DType dtype = GENERATE(Float32, Float64, Int32, Int64);
  const auto [transpose_a, transpose_b] =
      GENERATE(table<bool, bool>({{false, false}, {false, true}, {true, false}, {true, true}}));
  const double largest = dtype == Int64 ? 1e12 : dtype == Int32 ? 1e6 : 1;  // Integers wrap.
  for (auto [a, b] : cases) {
    const int64_t columns = b.back();
    if (transpose_a) std::swap(a.end()[-1], a.end()[-2]);
    if (transpose_b) std::swap(b.end()[-1], b.end()[-2]);
    Fixture f(dtype);
    Vars inputs{f.input(a, -largest, largest), f.input(b, -largest, largest)};
    if (is_float(dtype)) inputs.push_back(f.weight({columns}));
    CHECK(check_algorithms(
              f, apply<opr::MatMul>({.transpose_a = transpose_a, .transpose_b = transpose_b}, inputs))
              .contains("unpacked"));
  }
}

TEST_CASE("a fused ReLU passes NaN on", "[algorithms]") {
  Fixture f;
  const Var a = f.input_of(Tensor::of<float>({2, 2}, {NAN, 1, -2, 1}));
  CHECK(check_algorithms(
            f, opr::matmul(a, f.weight({2, 20}), {.activation = {schema::ActivationKind::Relu, 0, 0}}))
            .contains("gemm"));
}

}  // namespace
}  // namespace graven::test
