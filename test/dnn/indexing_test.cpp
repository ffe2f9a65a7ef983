#include "opr/indexing.h"

#include "opr/movement.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

constexpr DType kEachSize[] = {DType::UInt8, DType::BFloat16, DType::Float32, DType::Int64};

void check_equal(const Tensors& actual, const Tensors& expected) {
  CHECK(actual == expected);
}

// From either end of the axis.
Var indices(Fixture& f, const Shape& shape, int64_t extent, DType dtype = DType::Int64) {
  return f.input_of(f.random({dtype, shape}, static_cast<double>(-extent), static_cast<double>(extent)));
}

bool moves_runs(const Fixture& f, Var y) {
  return check_algorithms(f, y, check_equal).contains("runs");
}

TEST_CASE("gathers and scatters move runs of every length", "[algorithms]") {
  for (const int64_t bytes : {1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 4001}) {
    Fixture f(DType::UInt8);
    const Var x = f.input({9, bytes}, 0, 255);
    CHECK(moves_runs(f, opr::gather(x, indices(f, {7, 5}, 9))));
    CHECK(
        moves_runs(f, apply<opr::ScatterND>({}, {x, indices(f, {40, 1}, 9), f.input({40, bytes}, 0, 255)})));
  }
}

TEST_CASE("gathers and scatters follow any axis", "[algorithms]") {
  const DType index_dtype = GENERATE(DType::Int32, DType::Int64);
  for (const DType dtype : kEachSize) {
    for (const int64_t axis : {0, 1, 2}) {
      Fixture f(dtype);
      const Shape shape{13, 31, 29};
      const Var x = f.input(shape, 0, 100);
      CHECK(moves_runs(f, opr::gather(x, indices(f, {3, 11}, shape[axis], index_dtype), axis)));
      for (Shape picked : {shape, Shape{11, 30, 2}, Shape{1, 1, 1}}) {
        picked[axis] += 2;
        const Var at = indices(f, picked, shape[axis], index_dtype);
        CHECK(moves_runs(f, opr::gather_elements(x, at, axis)));
        CHECK(moves_runs(f, apply<opr::ScatterElements>({.axis = axis}, {x, at, f.input(picked, 0, 100)})));
      }
      const Var tuples = indices(f, {13, 70, axis + 1}, 13, index_dtype);
      CHECK(moves_runs(f, apply<opr::GatherND>({}, {x, tuples})));
      if (axis < 2) CHECK(moves_runs(f, apply<opr::GatherND>({.batch_axes = 1}, {x, tuples})));
    }
  }
}

TEST_CASE("a gather looks elements up, until an index counts from the end", "[algorithms]") {
  const DType index_dtype = GENERATE(DType::Int32, DType::Int64);
  const bool has_negative = GENERATE(false, true);
  for (const DType dtype : kEachSize) {
    Fixture f(dtype);
    Shape picks = f.random({DType::Int64, {7, 37}}, 0, 50).to_vector<int64_t>();
    if (has_negative) picks[100] = -3;
    const Var at =
        f.input_of(index_dtype == DType::Int64 ? Tensor::of({7, 37}, picks)
                                               : Tensor::of<int32_t>({7, 37}, {picks.begin(), picks.end()}));
    CHECK(moves_runs(f, opr::gather(f.input({51}, 0, 100), at)));
    CHECK(moves_runs(f, opr::gather(f.input({3, 51}, 0, 100), at, 1)));
    CHECK(moves_runs(f, opr::gather_elements(f.input({7, 51}, 0, 100), at, 1)));
  }
}

TEST_CASE("a scatter reduces its duplicates in order", "[algorithms]") {
  using enum DType;
  for (const DType dtype : {Float32, Float64, Bool, Int8, UInt8, Int32, Int64}) {
    for (const schema::ScatterMode mode : schema::EnumValuesScatterMode()) {
      for (const int64_t width : {1, 19, 2500}) {
        Fixture f(dtype);
        const double low = dtype == UInt8 ? 0 : -100;
        const Var x = f.input({5, width}, low, 100);
        const Var updates = f.input({21, width}, low, 100);
        CHECK(moves_runs(f, apply<opr::ScatterND>({.mode = mode}, {x, indices(f, {21, 1}, 5), updates})));
        CHECK(moves_runs(
            f, apply<opr::ScatterElements>({.mode = mode}, {x, indices(f, {21, width}, 5), updates})));
      }
    }
  }
}

TEST_CASE("a scatter's maximum and minimum pass NaN on", "[algorithms]") {
  Fixture f;
  const Var x = f.input_of(Tensor::of<float>({1, 5}, {NAN, 1, 2, 3, NAN}));
  const Var updates = f.input_of(Tensor::of<float>({2, 5}, {1, NAN, 5, 0, 1, 2, 2, 1, NAN, 2}));
  for (const auto mode : {schema::ScatterMode::Max, schema::ScatterMode::Min})
    CHECK(check_algorithms(f, apply<opr::ScatterND>({.mode = mode}, {x, indices(f, {2, 1}, 1), updates}))
              .contains("runs"));
}

TEST_CASE("a scatter without updates is a copy", "[algorithms]") {
  Fixture f;
  const Var x = f.input({4, 5});
  CHECK(moves_runs(f, apply<opr::ScatterND>({}, {x, indices(f, {0, 1}, 4), f.input({0, 5})})));
  CHECK(moves_runs(f, apply<opr::ScatterElements>({.axis = 1}, {x, indices(f, {0, 5}, 4), f.input({0, 5})})));
  CHECK(moves_runs(f, apply<opr::ScatterElements>({}, {x, indices(f, {3, 0}, 4), f.input({3, 0})})));
}

TEST_CASE("the CPU refuses an index that is out of range") {
  const int64_t wrong = GENERATE(int64_t{4}, int64_t{-5}, INT64_MIN, INT64_MAX);
  Fixture f;
  const Var x = f.input({4, 1});
  Shape values(35, 3);
  values[GENERATE(5, 34)] = wrong;
  const Var at = f.input_of(Tensor::of({35, 1}, values));
  const Var updates = f.input({35, 1});
  const Vars results{opr::gather(x, at), opr::gather_elements(x, at), apply<opr::GatherND>({}, {x, at}),
                     apply<opr::ScatterND>({}, {x, at, updates}),
                     apply<opr::ScatterElements>({}, {x, at, updates})};
  const Var y = results[GENERATE(0, 1, 2, 3, 4)];
  CHECK_REFUSED(f.run(f.finish({y}), "cpu"), fmt::format("index {} is out of range for an axis of 4", wrong));
}

TEST_CASE("indices that are broadcast are read where they are stored", "[algorithms]") {
  const Shape stored = GENERATE(Shape{6, 7, 1}, Shape{6, 1, 1}, Shape{7, 1}, Shape{6, 1, 9}, Shape{});
  const int64_t axis = GENERATE(0, 1, 2);
  const bool scatters = GENERATE(false, true);
  Fixture f;
  const Var x = f.input({6, 7, 9});
  const Var updates = f.input({6, 7, 9});
  const Var at = opr::broadcast_to(indices(f, stored, 6), x.shape());
  const GraphPtr graph = f.finish({scatters ? apply<opr::ScatterElements>({.axis = axis}, {x, at, updates})
                                            : opr::gather_elements(x, at, axis)});
  CHECK(check_algorithms(graph).contains("shared_indices"));
  CHECK(f.run(graph, "cpu") == f.run(graph));
}

TEST_CASE("Pad fills borders of any width, on any axes", "[algorithms]") {
  const std::pair<Dims, Dims> borders[] = {{{0, 0, 2}, {0, 0, 3}},
                                           {{0, 3, 0}, {0, 1, 0}},
                                           {{1, 0, 0}, {2, 0, 0}},
                                           {{1, 2, 12}, {0, 1, 0}},
                                           {{2, 0, 0}, {0, 0, 1}}};
  for (const DType dtype : kEachSize) {
    for (const auto& [before, after] : borders) {
      for (const schema::BorderMode mode : schema::EnumValuesBorderMode()) {
        Fixture f(dtype);
        const Var y = opr::pad(f.input({3, 300, 5}, 0, 100), before, after, mode, f.input({}, 1, 100));
        CHECK(check_algorithms(f, y, check_equal).contains("lines"));
      }
    }
  }
  Fixture f;
  for (const schema::BorderMode mode : schema::EnumValuesBorderMode()) {
    for (const int64_t extent : {1, 2, 7}) {
      const Var y = opr::pad(f.input({2, extent, 3}), {0, 40, 0}, {0, 31, 0}, mode, f.input({}));
      CHECK(check_algorithms(f, y, check_equal).contains("lines"));
    }
  }
  for (const Shape& empty : {Shape{0, 3}, Shape{2, 0}})
    CHECK(check_algorithms(f, opr::pad(f.input(empty), {1, 2}, {1, 0}, {}, f.input({}))).contains("lines"));
}

}  // namespace
}  // namespace graven::test
