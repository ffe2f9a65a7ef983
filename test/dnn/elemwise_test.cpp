#include "opr/elemwise.h"

#include "opr/layout.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

using Operand = std::function<Tensor(DType)>;

bool takes(ElemwiseMode mode, DType dtype) {
  switch (signature(mode).domain) {
    case Domain::Float: return is_float(dtype);
    case Domain::Number: return dtype != DType::Bool;
    case Domain::Bits: return !is_float(dtype);
    default: return true;
  }
}

Var apply_mode(Fixture& f, ElemwiseMode mode, const Operand& operand) {
  std::vector<opr::Term> terms;
  for (int index = 0; index < signature(mode).arity; ++index)
    terms.emplace_back(
        f.input_of(operand(mode == ElemwiseMode::Where && index == 0 ? DType::Bool : f.dtype)));
  return opr::elemwise(mode, terms);
}

TEST_CASE("every Elemwise mode matches the reference", "[algorithms]") {
  for (ElemwiseMode mode : schema::EnumValuesElemwiseMode()) {
    for (double size : {1e-4, 1.0, 8.0}) {
      Fixture f(takes(mode, DType::Float32) ? DType::Float32 : DType::Bool);
      const Var y =
          apply_mode(f, mode, [&](DType dtype) { return f.random({dtype, {3, 211}}, -size, size); });
      CHECK(check_algorithms(f, y).contains("loop"));
    }
  }
}

TEST_CASE("the CPU has every Elemwise mode in every type", "[algorithms]") {
  for (DType dtype : schema::EnumValuesDType()) {
    for (ElemwiseMode mode : schema::EnumValuesElemwiseMode()) {
      if (!takes(mode, dtype)) continue;
      INFO(EnumNameElemwiseMode(mode) << " on " << to_string(dtype));
      Fixture f(dtype);
      const double size = is_float(dtype) ? 3 : 100;
      check_on_cpus(f,
                    {apply_mode(f, mode, [&](DType own) { return f.random({own, {3, 67}}, -size, size); })});
    }
  }
}

TEST_CASE("integer modes wrap at the ends of their types", "[algorithms]") {
  using enum ElemwiseMode;
  for (DType dtype : schema::EnumValuesDType()) {
    if (!is_integer(dtype)) continue;
    const auto lowest = static_cast<int64_t>(uint64_t{1} << (8 * size_of(dtype) - 1));
    const Shape ends{0, 1, -1, 2, -3, 7, 8, 31, 32, 64, lowest, ~lowest, lowest + 1};
    const Tensor values = Tensor::build({dtype, {13}}, [&](void* data) {
      for (int64_t i = 0; i < 13; ++i) store_element(data, dtype, i, ends[i]);
    });
    for (ElemwiseMode mode :
         {Divide, Modulo, Remainder, Negate, Abs, Sign, Less, Max, ShiftLeft, ShiftRight}) {
      INFO(EnumNameElemwiseMode(mode) << " on " << to_string(dtype));
      Fixture f(dtype);
      const auto operand = [&](DType) { return f.inputs.empty() ? values : values.reshaped({13, 1}); };
      check_on_cpus(f, {apply_mode(f, mode, operand)});
    }
  }
}

void check_each_to_last_places(const Tensors& actual, const Tensors& expected) {
  const std::vector<double> got = actual[0].to_vector<double>();
  const std::vector<double> wanted = expected[0].to_vector<double>();
  const bool is_single = expected[0].dtype() == DType::Float32;
  for (size_t i = 0; i < got.size(); ++i) {
    if (wanted[i] == 0 && got[i] == 0) CHECK(std::signbit(got[i]) == std::signbit(wanted[i]));
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double allowed =
        is_single ? 6e-7 * std::fabs(wanted[i]) + 1e-44 : 2e-15 * std::fabs(wanted[i]) + 1e-322;
    if (!(std::fabs(got[i] - wanted[i]) <= allowed) || std::isinf(wanted[i]))
      FAIL(fmt::format("element {} is {}, not {}", i, got[i], wanted[i]));
  }
  SUCCEED();
}

TEST_CASE("maths functions are right to their last places at every magnitude", "[algorithms]") {
  using enum ElemwiseMode;
  std::vector<double> values{0, 1, 2, 3, 0.5, 0.9999999, 1.0000001, INFINITY, NAN};
  for (int step = -430; step < 385; ++step) values.push_back(std::pow(10.0, step / 10.0));
  for (int quarter = 1; quarter < 24000; quarter += 1 + quarter / 20) values.push_back(quarter * M_PI_2);
  for (size_t count = values.size(), i = 0; i < count; ++i) values.push_back(-values[i]);
  for (DType dtype : {DType::Float32, DType::Float64}) {
    const auto tensor = [&](const Shape& shape, const std::vector<double>& all) {
      return Tensor::build({dtype, shape}, [&](void* data) {
        for (size_t i = 0; i < all.size(); ++i) store_element(data, dtype, static_cast<int64_t>(i), all[i]);
      });
    };
    for (ElemwiseMode mode : {Expm1, Log, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh,
                              Atanh, Softplus, Round, Power}) {
      INFO(EnumNameElemwiseMode(mode) << " on " << to_string(dtype));
      Fixture f(dtype);
      std::vector<opr::Term> terms{f.input_of(tensor({std::ssize(values)}, values))};
      if (mode == Power)
        terms.emplace_back(f.input_of(tensor({9, 1}, {0, 1, 2, 3, -3, 0.3, -7.5, 1e9, NAN})));
      check_on_cpus(f, {opr::elemwise(mode, terms)}, check_each_to_last_places);
    }
  }
}

TEST_CASE("casts on the CPU round, saturate and wrap as the reference does", "[algorithms]") {
  const std::vector<double> values{0,      -0.0,  0.5,  -1.5,  255.9,    256,       -129,    2049,   2051,
                                   65519,  65520, 6e-8, 3e-8,  0x1p31,   -0x1p31,   0x1p32,  0x1p63, 0x1p64,
                                   -1e300, 1e30,  NAN,  257.5, INFINITY, -INFINITY, 16777217};
  const auto check_equal = [](const Tensors& actual, const Tensors& expected) {
    CHECK(relative_error(actual[0], expected[0]) == 0);
  };
  for (DType from : schema::EnumValuesDType()) {
    for (DType to : schema::EnumValuesDType()) {
      if (from == to) continue;
      INFO(to_string(from) << " to " << to_string(to));
      Fixture f;
      const Tensor x = Tensor::build({from, {100}}, [&](void* data) {
        for (int64_t i = 0; i < 100; ++i) store_element(data, from, i, values[i % values.size()]);
      });
      check_on_cpus(f, {opr::cast(f.input_of(x), to)}, check_equal);
    }
  }
}

TEST_CASE("activations saturate and pass NaN on", "[algorithms]") {
  using enum ElemwiseMode;
  for (ElemwiseMode mode : {Relu, Sigmoid, Tanh, Erf, Exp, Silu, Gelu, GeluTanh, HardSwish, Softplus}) {
    for (float value : {NAN, INFINITY, 3e38F, -3e38F, 1000.0F, -1000.0F, 88.5F, -88.5F, 20.0F, -20.0F}) {
      Fixture f;
      const Var x = f.input_of(Tensor::of<float>({2}, {value, 1}));
      CHECK(check_algorithms(f, opr::elemwise(mode, {x})).contains("loop"));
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
    CHECK(check_algorithms(f, x - f.input(b)).contains("loop"));
    CHECK(check_algorithms(f, f.input(b) * x).contains("loop"));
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

TEST_CASE("an operand may stay the same along long rows", "[algorithms]") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64, DType::Int32, DType::UInt8);
  for (const int64_t length : {300, 700, 2100, 9000}) {
    Fixture f(dtype);
    const auto values = [&](const Shape& shape) { return f.input(shape, 0, 100); };
    const Var x = values({2, 3, length});
    check_algorithms(f, opr::clip(x, values({}), values({3, 1})));
    check_algorithms(f, opr::elemwise(ElemwiseMode::Less, {values({2, 1, 1}), x}));
    check_algorithms(
        f, opr::where(f.input_of(f.random({DType::Bool, {2, 3, 1}})), values({length}), values({})));
  }
}

TEST_CASE("casts between floats and integers are right on both sides of the range of int32", "[algorithms]") {
  using enum DType;
  for (const double size : {1e3, 2.1e9, 2.2e9, 1e15}) {
    for (const DType integer : {Int32, UInt32, Int64, UInt64}) {
      for (const DType real : {Float32, Float64}) {
        Fixture f;
        const auto are_equal = [](const Tensors& actual, const Tensors& expected) {
          CHECK(actual == expected);
        };
        check_algorithms(f, opr::cast(f.input_of(f.random({real, {300}}, -size, size)), integer), are_equal);
        check_algorithms(f, opr::cast(f.input_of(f.random({integer, {300}}, -size, size)), real), are_equal);
      }
    }
  }
}

}  // namespace
}  // namespace graven::test
