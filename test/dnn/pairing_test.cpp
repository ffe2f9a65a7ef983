#include <hwy/detect_compiler_arch.h>

#include <functional>

#include "opr/convolution.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "runtime/evaluate.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

constexpr int64_t kRows = 10;
constexpr int64_t kDepth = 528;
constexpr int64_t kColumns = 150;

// Random values, each times factor(row, column).
Tensor scaled(Fixture& f, int64_t rows, int64_t columns,
              const std::function<double(int64_t, int64_t)>& factor) {
  std::vector<float> values;
  for (double value : f.random({DType::Float32, {rows, columns}}).to_vector<double>()) {
    const int64_t place = std::ssize(values);
    values.push_back(static_cast<float>(value * factor(place / columns, place % columns)));
  }
  return Tensor::of({rows, columns}, values);
}

double one(int64_t /*row*/, int64_t /*column*/) {
  return 1;
}

// Other processors than x86 have no paired kernels.
constexpr bool kCanPair = HWY_ARCH_X86 != 0;

void check_paired(Fixture& f, const Tensor& a, const Tensor& b) {
  CHECK(check_algorithms(f, opr::matmul(f.input_of(a), f.constant(b))).contains("gemm_paired") == kCanPair);
}

TEST_CASE("a paired MatMul matches the reference at every tile size", "[algorithms]") {
  for (int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 251}) {
    for (const auto& [depth, columns] : {std::pair(8, 1), {24, 40}, {264, 75}}) {
      Fixture f;
      const Vars inputs{f.input({2, rows, depth}, 0, 1), f.weight({2, depth, columns}), f.weight({columns}),
                        f.input({2, rows, columns})};
      const opr::MatMul::Param param{.activation = {schema::ActivationKind::Gelu, 0, 0}};
      CHECK(check_algorithms(f, apply<opr::MatMul>(param, inputs)).contains("gemm_paired") == kCanPair);
    }
  }
}

TEST_CASE("a paired product keeps its digits whatever the size of its operands", "[algorithms]") {
  Fixture f;
  for (double size : {1e-30, 1e-12, 1e12, 1e30}) {
    const auto all = [&](int64_t, int64_t) { return size; };
    check_paired(f, scaled(f, kRows, kDepth, all), scaled(f, kDepth, kColumns, one));
    check_paired(f, scaled(f, kRows, kDepth, one), scaled(f, kDepth, kColumns, all));
  }
  // Features in different units, which the weights make up for.
  const auto unit = [](int64_t k) { return std::pow(10.0, k % 3 - 1); };
  check_paired(f, scaled(f, kRows, kDepth, [&](int64_t, int64_t k) { return unit(k); }),
               scaled(f, kDepth, kColumns, [&](int64_t k, int64_t) { return 1 / unit(k); }));
  // Outliers that meet in one pair.
  check_paired(f, scaled(f, kRows, kDepth, [](int64_t, int64_t k) { return k < 2 ? 1e4 : 1; }),
               scaled(f, kDepth, kColumns, one));
}

void check_each_column(const Tensors& results, const Tensors& reference) {
  const std::vector<double> actual = results[0].to_vector<double>();
  const std::vector<double> expected = reference[0].to_vector<double>();
  for (int64_t column = 0; column < kColumns; ++column) {
    double error = 0;
    double size = 0;
    for (int64_t i = column; i < kRows * kColumns; i += kColumns) {
      error = std::hypot(error, actual[i] - expected[i]);
      size = std::hypot(size, expected[i]);
    }
    REQUIRE(error <= 1e-5 * size);
  }
}

TEST_CASE("outlying weights cost no column of a paired product its digits", "[algorithms]") {
  const std::function<double(int64_t, int64_t)> outliers[] = {
      [](int64_t, int64_t column) { return column == 7 ? 1e4 : 1; },
      [](int64_t k, int64_t column) { return k == 2 && column == 7 ? 1e5 : 1; },
      [](int64_t k, int64_t column) { return k == 3 && column == 7 ? 1e5 : 1; },
      [](int64_t k, int64_t column) { return k == column ? 1e5 : 1; },
      [](int64_t k, int64_t column) { return k % 64 == 3 && column < kColumns / 2 ? 1e4 : 1; },
      // On both sides of the bound at which a panel is no longer paired.
      [](int64_t k, int64_t column) { return k % 64 == 3 ? 1 + column : 1; },
  };
  for (const auto& outlier : outliers) {
    Fixture f;
    // Input 3 is silent, so that the weights which meet it hide no error.
    const Tensor a = scaled(f, kRows, kDepth, [](int64_t, int64_t k) { return k % 64 == 3 ? 0 : 1; });
    const Var y = opr::matmul(f.input_of(a), f.constant(scaled(f, kDepth, kColumns, outlier)));
    CHECK(check_algorithms(f, y, check_each_column).contains("gemm_paired") == kCanPair);
  }
}

TEST_CASE("weights that were designed are not paired", "[algorithms]") {
  Fixture f;
  const Tensor designs[] = {
      scaled(f, kDepth, kColumns, [](int64_t k, int64_t column) { return k / 4 == column ? 1 : 0; }),
      scaled(f, kDepth, kColumns, [](int64_t k, int64_t column) { return (k < 9) == (column < 9) ? 1 : 0; }),
      scaled(f, kDepth, kColumns, [](int64_t k, int64_t column) { return std::exp(-std::abs(k - column)); }),
      f.random({DType::Float32, {kDepth, kColumns}}, 0, 1),
      runtime::Evaluator().value_of(
          opr::cast(f.constant(f.random({DType::Int32, {kDepth, kColumns}}, -5e4, 5e4)), DType::Float32)),
  };
  for (const Tensor& weights : designs) {
    const std::set<std::string> ran =
        check_algorithms(f, opr::matmul(f.input({kRows, kDepth}), f.constant(weights)));
    CHECK(ran.contains("gemm"));
    CHECK(!ran.contains("gemm_paired"));
  }
}

TEST_CASE("each row and column of a product is accurate by itself") {
  Fixture f;
  const auto size = [](int64_t index) { return std::array{1e-9, 1.0, 0.0, 1e9, 1e-3}[index % 5]; };
  const Tensor a = scaled(f, kRows, kDepth, [&](int64_t row, int64_t) { return size(row); });
  const Tensor b = scaled(f, kDepth, kColumns, [&](int64_t, int64_t column) { return size(column); });
  const GraphPtr graph = f.finish({opr::matmul(f.input_of(a), f.constant(b))});
  const std::vector<double> actual = f.run(graph, "cpu")[0].to_vector<double>();
  const std::vector<double> expected = f.run(graph)[0].to_vector<double>();
  for (int64_t i = 0; i < kRows * kColumns; ++i)
    REQUIRE(std::abs(actual[i] - expected[i]) <= 1e-4 * size(i / kColumns) * size(i % kColumns));
}

TEST_CASE("a NaN reaches its own row of a paired product, and no other", "[algorithms]") {
  Fixture f;
  const auto poisoned = [](int64_t row, int64_t column) { return row == 5 && column == 3 ? NAN : 1; };
  check_paired(f, scaled(f, kRows, kDepth, poisoned), scaled(f, kDepth, kColumns, one));
}

TEST_CASE("a paired product takes more rows than its scratch holds", "[algorithms]") {
  Fixture f;
  const Var y =
      opr::convolution(f.input({1, 60, 60, 8}), f.weight({1, 3, 3, 8}), {.format = schema::Format::NHWC});
  CHECK(check_algorithms(f, y).contains("winograd4_paired") == kCanPair);
}

TEST_CASE("paired convolutions match the reference", "[algorithms]") {
  for (int64_t groups : {1, 2}) {
    for (int64_t channels : {8, 40, 264}) {
      Fixture f;
      const Var y = opr::convolution(
          f.input({2, 6, 7, channels * groups}, 0, 1), f.weight({34, 3, 3, channels}),
          {.pads_begin = {1, 2}, .pads_end = {1, 0}, .groups = groups, .format = schema::Format::NHWC});
      const std::set<std::string> ran = check_algorithms(f, y);
      for (const char* name : {"gemm_paired", "winograd4_paired", "winograd5_paired", "winograd6_paired"})
        CHECK(ran.contains(name) == kCanPair);
    }
  }
}

}  // namespace
}  // namespace graven::test
