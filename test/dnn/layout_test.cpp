#include "opr/layout.h"

#include "opr/indexing.h"
#include "opr/movement.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

TEST_CASE("Transpose matches the reference for every permutation", "[algorithms]") {
  for (DType dtype : {DType::Float32, DType::Float16, DType::Int64, DType::UInt8}) {
    for (Axes order = all_axes(4); std::ranges::next_permutation(order).found;) {
      Fixture f(dtype);
      CHECK(check_algorithms(f, opr::transpose(f.input({2, 5, 19, 7}, 0, 100), order)).contains("loop"));
    }
  }
  for (DType dtype : {DType::Float32, DType::Float16, DType::Int64, DType::UInt8}) {
    for (int64_t side : {2, 3, 4, 17, 70}) {
      Fixture f(dtype);
      CHECK(check_algorithms(f, opr::transpose(f.input({side, 1031}, 0, 100), {1, 0})).contains("loop"));
      CHECK(check_algorithms(f, opr::transpose(f.input({1031, side}, 0, 100), {1, 0})).contains("loop"));
      CHECK(
          check_algorithms(f, opr::broadcast_to(f.input({1031, 1}, 0, 100), {1031, side})).contains("loop"));
    }
  }
}

TEST_CASE("Concat matches the reference", "[algorithms]") {
  Fixture f;
  CHECK(!check_algorithms(
             f, opr::concat({f.input({300, 17, 5}), f.weight({300, 2, 5}), f.input({300, 30, 5})}, 1))
             .empty());
}

TEST_CASE("Concat and Slice copy rows of every length", "[algorithms]") {
  for (const int64_t bytes : {1, 2, 3, 7, 8, 15, 31, 33, 64, 127, 128, 300}) {
    Fixture f(DType::UInt8);
    const Var x = f.input({3, 50, bytes + 2}, 0, 255);
    CHECK(!check_algorithms(f, opr::concat({f.input({3, 50, bytes}, 0, 255), f.input({3, 50, 0}), x}, 2))
               .empty());
    CHECK(!check_algorithms(f, opr::slice(x, {0, 48, 1}, {3, 17, bytes}, {1, -2, 1})).empty());
  }
}

TEST_CASE("Gather picks single elements from the table of each block", "[algorithms]") {
  Fixture f;
  const Var indices = f.input_of(f.random({GENERATE(DType::Int32, DType::Int64), {131, 77}}, -9, 9));
  CHECK(check_algorithms(f, opr::gather(f.input({5, 9}), indices, 1)).contains("runs"));
}

TEST_CASE("many short rows are copied in any order", "[algorithms]") {
  const DType dtype = GENERATE(DType::UInt8, DType::Float16, DType::Float32, DType::Int64);
  for (const int64_t width : {2, 3, 4, 5}) {
    Fixture f(dtype);
    const auto check = [&](Var y) { CHECK(check_algorithms(f, y).contains("loop")); };
    const Var rows = f.input({203, width}, 0, 100);
    check(opr::slice_axis(rows, 1, width - 1, width, -1));
    check(opr::slice_axis(rows, 1, 1, width - 1));
    check(opr::slice_axis(rows, 1, 0, (width + 1) / 2, 2));
    check(opr::broadcast_to(f.input({203, 1}, 0, 100), {203, width}));
    check(opr::transpose(rows, {1, 0}));
    check(opr::transpose(f.input({width, 203}, 0, 100), {1, 0}));
    check(opr::transpose(f.input({19, 23, width}, 0, 100), {1, 0, 2}));
    check(opr::transpose(f.input({70, width, 3}, 0, 100), {0, 2, 1}));
    check(opr::slice_axis(f.input({3, 30 * width + 1}, 0, 100), 1, 0, 15 * width + 1, 2));
  }
}

}  // namespace
}  // namespace graven::test
