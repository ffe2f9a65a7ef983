#include "opr/elemwise.h"

#include "opr/layout.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

Var apply_mode(Fixture& f, ElemwiseMode mode, const std::function<Tensor(DType)>& operand) {
  std::vector<opr::Term> terms;
  for (int index = 0; index < signature(mode).arity; ++index) {
    const bool is_bool =
        signature(mode).domain == Domain::Bits || (mode == ElemwiseMode::Where && index == 0);
    terms.emplace_back(f.input_of(operand(is_bool ? DType::Bool : DType::Float32)));
  }
  return opr::elemwise(mode, terms);
}

TEST_CASE("every Elemwise mode matches the reference", "[algorithms]") {
  for (ElemwiseMode mode : schema::EnumValuesElemwiseMode()) {
    for (double size : {1e-4, 1.0, 8.0}) {
      Fixture f;
      const auto ran = check_algorithms(
          f, apply_mode(f, mode, [&](DType dtype) { return f.random({dtype, {3, 211}}, -size, size); }));
      CHECK((ran.contains("vector") || mode == ElemwiseMode::ShiftLeft || mode == ElemwiseMode::ShiftRight));
    }
  }
}

TEST_CASE("activations saturate and pass NaN on", "[algorithms]") {
  using enum ElemwiseMode;
  for (ElemwiseMode mode : {Relu, Sigmoid, Tanh, Erf, Exp, Silu, Gelu, GeluTanh, HardSwish, Softplus}) {
    for (float value : {NAN, INFINITY, 3e38F, -3e38F, 1000.0F, -1000.0F, 88.5F, -88.5F, 20.0F, -20.0F}) {
      Fixture f;
      const Var x = f.input_of(Tensor::of<float>({2}, {value, 1}));
      CHECK(check_algorithms(f, opr::elemwise(mode, {x})).contains("vector"));
    }
  }
}

TEST_CASE("Elemwise broadcasts", "[algorithms]") {
  const std::pair<Shape, Shape> cases[] = {{{}, {}},
                                           {{3, 40, 700}, {3, 1, 700}},
                                           {{3, 2500}, {2500}},
                                           {{5, 1300}, {5, 1}},
                                           {{1500}, {}},
                                           {{2, 9, 9, 24}, {2, 1, 1, 24}},
                                           {{70, 1}, {1, 33}},
                                           {{3, 1, 700}, {5, 1}},
                                           {{2, 3, 4, 5}, {3, 1, 1}}};
  for (const auto& [a, b] : cases) {
    Fixture f;
    const Var x = f.input(a);
    CHECK(check_algorithms(f, x - f.input(b)).contains("vector"));
    CHECK(check_algorithms(f, f.input(b) * x).contains("vector"));
  }
}

TEST_CASE("Cast matches the reference between all types", "[algorithms]") {
  for (DType from : schema::EnumValuesDType()) {
    for (DType to : schema::EnumValuesDType()) {
      Fixture f(from);
      if (from != to) CHECK(!check_algorithms(f, opr::cast(f.input({77}, -300, 300), to)).empty());
    }
  }
}

}  // namespace
}  // namespace graven::test
