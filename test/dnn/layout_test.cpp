#include "opr/layout.h"

#include "test/support/algorithms.h"

namespace graven::test {
namespace {

TEST_CASE("Transpose matches the reference for every permutation", "[algorithms]") {
  for (DType dtype : {DType::Float32, DType::Float16, DType::Int64, DType::UInt8}) {
    for (Axes order = all_axes(4); std::ranges::next_permutation(order).found;) {
      Fixture f(dtype);
      CHECK(check_algorithms(f, opr::transpose(f.input({2, 5, 19, 7}, 0, 100), order)).contains("strided"));
    }
  }
  Fixture f;
  for (int64_t rows : {2, 3, 4, 17})
    CHECK(!check_algorithms(f, opr::transpose(f.input({rows, 1031}), {1, 0})).empty());
  CHECK(!check_algorithms(f, opr::transpose(f.input({531, 70}), {1, 0})).empty());
}

TEST_CASE("Concat matches the reference", "[algorithms]") {
  Fixture f;
  CHECK(!check_algorithms(
             f, opr::concat({f.input({300, 17, 5}), f.weight({300, 2, 5}), f.input({300, 30, 5})}, 1))
             .empty());
}

}  // namespace
}  // namespace graven::test
