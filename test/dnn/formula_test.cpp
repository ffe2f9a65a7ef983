// What the CPU's loops do in one pass: formulas, tests of narrow floats, and the terms of reductions.
#include <numeric>

#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/quantization.h"
#include "opr/reduce.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

using enum ElemwiseMode;

TEST_CASE("formulas read operands that are repeated, sliced or reversed", "[loops]") {
  Fixture f(GENERATE(DType::Float32, DType::Float64));
  const int64_t length = GENERATE(3, 32, 45, 139);
  const auto whole = [&] { return f.input({3, 5, 2, length}); };
  const auto sliced = [&] { return opr::slice_axis(f.input({3, 6, 2, length + 2}), 3, 1, length); };
  const auto part = [&] { return opr::slice_axis(sliced(), 1, 1, 5); };
  const Var x = whole();
  check_on_cpus(f, {part() / f.input({5, 1, 1}, 1, 2), f.input({3, 1, 2, 1}) + whole() * f.input({length}),
                    (part() - f.input({})) * f.input({5, 2, 1}),
                    x * f.input({5, 2, length}) + opr::slice_axis(x, 2, 1, 2, -1) * f.input({5, 1, length}),
                    whole() * part() - opr::slice_axis(whole(), 3, length - 1, length, -1) * whole(),
                    opr::where(opr::elemwise(Less, {f.input({2, 1}), whole()}), part(), f.input({}))});
}

TEST_CASE("long rows are reversed in every size of element", "[loops]") {
  Fixture f(GENERATE(DType::UInt8, DType::Float16, DType::Float32, DType::Int64));
  const int64_t length = GENERATE(64, 77);
  check_on_cpus(f, {opr::slice_axis(f.input({3, length}, 0, 250), 1, length - 1, length, -1)});
}

TEST_CASE("signs and tests are right for every narrow float", "[loops]") {
  const DType dtype = GENERATE(DType::Float16, DType::BFloat16);
  const Tensor all = Tensor::build({dtype, {1 << 16}}, [](void* data) {
    std::iota(static_cast<uint16_t*>(data), static_cast<uint16_t*>(data) + (1 << 16), uint16_t{0});
  });
  Fixture f;
  // Each has an input of its own, and so a loop of its own.
  const auto wide = [&] { return opr::cast(f.input_of(all), DType::Float32); };
  Vars outputs{opr::elemwise(IsNan, {wide()}), opr::elemwise(Equal, {wide(), -wide()})};
  for (const ElemwiseMode mode : {Abs, Negate, Sign})
    outputs.push_back(opr::cast(opr::elemwise(mode, {wide()}), dtype));
  for (const double other : {0.0, -0.0, -1.5, 1.0001, 1e-30, 3.4e38, double{INFINITY}, double{NAN}}) {
    outputs.push_back(opr::elemwise(Equal, {other, wide()}));
    outputs.push_back(opr::elemwise(Equal, {opr::elemwise(Abs, {wide()}), other}));
  }
  check_on_cpus(f, outputs, [](const Tensors& actual, const Tensors& expected) {
    CHECK(relative_error(actual[0], expected[0]) == 0);
  });
}

TEST_CASE("an infinity is found by its magnitude", "[loops]") {
  Fixture f;
  const Tensor values = Tensor::of<double>({5}, {1, INFINITY, NAN, -INFINITY, -0.0});
  const Var x = opr::cast(f.input_of(values), GENERATE(DType::Float32, DType::Float64));
  check_on_cpus(f, {opr::elemwise(Equal, {opr::elemwise(Abs, {x}), INFINITY})});
}

TEST_CASE("a sum takes in a factor under its square, or a dequantisation", "[loops]") {
  const int64_t length = GENERATE(7, 16, 49, 20003);
  const int64_t axis = GENERATE(0, 1);
  Fixture f;
  const Shape shape{3, length}, per_line = axis == 1 ? Shape{3, 1} : Shape{length};
  const Var scaled = f.input(shape) * f.input(per_line);
  Vars outputs{opr::sum(scaled * scaled, {axis})};
  for (const DType dtype : {DType::Int8, DType::UInt8}) {
    const double least = dtype == DType::Int8 ? -128 : 0;
    const auto bytes = [&](const Shape& own) {
      return f.input_of(f.random({dtype, own}, least, least + 256));
    };
    for (const Shape& of_scale : {per_line, shape})
      outputs.push_back(
          opr::mean(opr::dequantize({bytes(shape), f.input(of_scale), bytes(per_line)}), {axis}));
  }
  check_on_cpus(f, outputs);
}

}  // namespace
}  // namespace graven::test
