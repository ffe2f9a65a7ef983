#include "opr/selection.h"

#include "opr/sorting.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

using enum DType;

void check_equal(const Tensors& actual, const Tensors& expected) {
  CHECK(actual == expected);
}

// With many ties, and the values at which an order or a test for zero may go wrong.
Var awkward(Fixture& f, const Shape& shape) {
  const Tensor usual = f.random({f.dtype, shape}, is_unsigned(f.dtype) ? 0 : -120, 120);
  const std::vector<int64_t> choices = f.random({Int64, shape}, 0, 60).to_vector<int64_t>();
  const double floats[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1, 1, 1e-40};
  const int64_t top_bit = int64_t{1} << (row_of(f.dtype).bits - 1);
  const int64_t integers[] = {top_bit, ~top_bit, -1, 0, 0, 0, 1, 1, 1};
  return f.input_of(Tensor::build(usual.desc(), [&](void* data) {
    std::copy_n(usual.data(), usual.desc().bytes(), static_cast<std::byte*>(data));
    for (int64_t i = 0; i < usual.count(); ++i) {
      if (choices[i] >= std::ssize(floats)) continue;
      is_float(f.dtype) ? store_element(data, f.dtype, i, floats[choices[i]])
                        : store_element(data, f.dtype, i, integers[choices[i]]);
    }
  }));
}

TEST_CASE("TopK orders every dtype as the reference does", "[algorithms]") {
  const DType dtype =
      GENERATE(Float32, Float64, Float16, BFloat16, Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64, UInt64);
  const bool largest = GENERATE(false, true);
  for (const Shape& shape : {Shape{3, 1100, 1}, Shape{600, 3, 1}, Shape{2, 40, 3}, Shape{2, 5, 531},
                             Shape{4, 2, 3}, Shape{99, 31, 1}, Shape{41, 30, 9}}) {
    Fixture f(dtype);
    const Var x = awkward(f, shape);
    for (const int64_t k : std::set<int64_t>{1, 2, shape[1] / 2, shape[1]})
      CHECK(check_algorithms(f, opr::top_k(x, k, 1, largest)[0], check_equal).contains("keys"));
  }
}

TEST_CASE("TopK takes lines that are sorted or constant", "[algorithms]") {
  for (const int32_t step : {-1, 0, 1}) {
    std::vector<int32_t> values(3000, step == 0 ? INT32_MAX : 0);
    for (int32_t i = 0; i < std::ssize(values); ++i) values[i] += i * step;
    Fixture f;
    const Var x = f.input_of(Tensor::of({3000}, values));
    for (const int64_t k : {1, 7, 300})
      CHECK(check_algorithms(f, opr::top_k(x, k, 0, false)[0], check_equal).contains("keys"));
  }
}

TEST_CASE("SortRows keeps equal rows in order", "[algorithms]") {
  for (const DType dtype : {Float32, Float64, Float16, UInt8, Int64}) {
    Fixture f(dtype);
    for (const Var x : {awkward(f, {3000, 1}), awkward(f, {700, 2}), f.input({1, 3}), f.input({5, 0})})
      CHECK(check_algorithms(f, apply<opr::SortRows>({}, {x}), check_equal).contains("keys"));
  }
  Fixture f(Int32);
  CHECK(
      check_algorithms(f, apply<opr::SortRows>({}, {f.input({500, 6}, 0, 2)}), check_equal).contains("keys"));
}

TEST_CASE("NonZero gives the coordinates in order, then zeros", "[algorithms]") {
  for (const DType dtype : {Bool, Int8, Float16, Float32, Int32, Float64, Int64}) {
    for (const Shape& shape : {Shape{9001}, Shape{3, 1400, 3}, Shape{5, 1}, Shape{64}, Shape{2, 0}}) {
      Fixture f(dtype);
      CHECK(check_algorithms(f, apply<opr::NonZero>({}, {awkward(f, shape)}), check_equal).contains("bits"));
    }
  }
  Fixture f(Int32);
  CHECK(check_algorithms(f, apply<opr::NonZero>({}, {f.input({70, 300}, 0, 1.002)}), check_equal)
            .contains("bits"));
}

TEST_CASE("NonMaxSuppression keeps the reference's boxes", "[algorithms]") {
  const bool centered = GENERATE(false, true);
  const int64_t limit = GENERATE(-1, 9, 1000);
  const auto [overlap, least_score] =
      GENERATE(std::pair<float, float>{0.3, -INFINITY}, std::pair<float, float>{0, 1},
               std::pair<float, float>{-1, 0}, std::pair<float, float>{0.5, NAN});
  Fixture f;
  for (const Var boxes : {f.input({2, 150, 4}, -2, 10), awkward(f, {2, 150, 4})}) {
    const Vars operands{boxes, awkward(f, {2, 3, 150}), f.input_of(Tensor::of<int64_t>({}, {limit})),
                        f.input_of(Tensor::of<float>({}, {overlap})),
                        f.input_of(Tensor::of<float>({}, {least_score}))};
    CHECK(check_algorithms(f, apply<opr::NonMaxSuppression>({.centered = centered}, operands, {100}),
                           check_equal)
              .contains("vector"));
  }
}

}  // namespace
}  // namespace graven::test
