#include "opr/convolution.h"
#include "dnn/cpu/conv/winograd_simd.h"

#include "test/support/algorithms.h"

namespace graven::test {
namespace {

using schema::ActivationKind;
using Names = std::set<std::string>;

struct Case {
  Shape x, w;  // NHWC
  opr::ConvBias::Param param;
};

// With each set of optional inputs, and a filter that is a constant and one that is not.
Names check(Case c, ActivationKind kind = ActivationKind::Relu, DType dtype = DType::Float32) {
  c.param.format = schema::Format::NHWC;
  Fixture f(dtype);
  const Var x = f.input(c.x);
  const Var plain = opr::convolution(x, f.input(c.w), c.param);
  Names ran = check_algorithms(f, plain);
  const Shape y = to_shape(plain.shape()).value();
  Shape channels(y.size(), 1);
  channels.back() = y.back();
  c.param.activation = {kind, -0.5, 0.75};
  ran.merge(check_algorithms(f, opr::conv_bias({x, f.weight(c.w), f.weight(channels), f.input(y)}, c.param)));
  ran.merge(check_algorithms(f, opr::conv_bias({x, f.weight(c.w), f.input(y)}, c.param)));
  return ran;
}

TEST_CASE("convolution by GEMM matches the reference", "[algorithms]") {
  const Case cases[] = {
      {{1, 1, 1, 1}, {1, 1, 1, 1}, {}},
      {{2, 7, 5, 19}, {37, 1, 1, 19}, {}},
      {{1, 3, 3, 1100}, {70, 1, 1, 1100}, {}},
      {{1, 23, 29, 8}, {24, 1, 1, 8}, {}},
      {{1, 9, 8, 40}, {16, 1, 1, 40}, {.strides = {2, 3}}},
      {{1, 4, 4, 5}, {3, 1, 1, 5}, {.pads_begin = {1, 0}, .pads_end = {0, 2}}},
      {{2, 17, 15, 3}, {20, 7, 7, 3}, {.strides = {2, 2}, .pads_begin = {3, 3}, .pads_end = {3, 3}}},
      {{1, 3, 2, 3}, {5, 5, 5, 3}, {.pads_begin = {6, 7}, .pads_end = {2, 6}}},
      {{1, 6, 7, 130}, {17, 3, 3, 130}, {.strides = {2, 2}, .pad_mode = schema::PadMode::SameLower}},
      {{1, 3, 2, 600}, {9, 2, 1, 600}, {}},
      {{1, 11, 9, 6}, {9, 3, 2, 2}, {.dilations = {2, 3}, .pads_begin = {2, 0}, .groups = 3}},
      {{2, 5, 5, 32}, {32, 3, 3, 4}, {.pads_begin = {1, 1}, .pads_end = {1, 1}, .groups = 8}},
      {{2, 5, 5, 12}, {18, 1, 1, 6}, {.groups = 2}},
      {{1, 6, 6, 4}, {8, 3, 3, 1}, {.groups = 4}},
      {{2, 33, 7}, {10, 5, 7}, {.strides = {2}, .pads_begin = {2}}},
      {{1, 4, 5, 6, 3}, {7, 2, 3, 3, 3}, {.strides = {1, 2, 1}, .pads_begin = {1, 1, 1}}},
  };
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  for (const Case& c : cases) CHECK(check(c, ActivationKind::Relu, dtype).contains("gemm"));
}

TEST_CASE("Winograd convolution matches the reference", "[algorithms]") {
  const Case cases[] = {
      {{1, 3, 3, 1}, {1, 3, 3, 1}, {}},
      {{2, 7, 7, 21}, {35, 3, 3, 21}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}},
      {{1, 13, 6, 16}, {16, 3, 3, 16}, {.pads_begin = {0, 2}, .pads_end = {3, 0}}},
      {{1, 50, 45, 8}, {9, 3, 3, 8}, {.pad_mode = schema::PadMode::SameUpper}},
      {{1, 9, 6, 24}, {24, 3, 3, 4}, {.groups = 6}},
      {{1, 5, 6, 40}, {36, 3, 3, 20}, {.groups = 2}},
      {{1, 5, 6, 63}, {9, 3, 3, 21}, {.groups = 3}},
      {{1, 4, 5, 520}, {8, 3, 3, 520}, {}},
      {{2, 19, 14, 9}, {7, 3, 3, 9}, {.dilations = {2, 3}, .pads_begin = {2, 1}, .pads_end = {2, 5}}},
      {{1, 5, 6, 9}, {7, 3, 3, 9}, {.dilations = {12, 7}, .pad_mode = schema::PadMode::SameUpper}},
  };
  for (const Case& c : cases) {
    const Names ran = check(c);
    CHECK((ran.contains("winograd4") && ran.contains("winograd5") && ran.contains("winograd6")));
  }
}

TEST_CASE("Winograd convolution rounds little", "[algorithms]") {
  Fixture f;
  const Var y = opr::convolution(f.input({1, 14, 14, 64}), f.weight({32, 3, 3, 64}, 0, 1),
                                 {.format = schema::Format::NHWC});
  const auto judge = [](const Tensors& actual, const Tensors& expected) {
    CHECK(relative_error(actual[0], expected[0]) < 1.4e-6);  // At whole places it is 1.7e-6 or more.
  };
  CHECK(check_algorithms(f, y, judge).contains("winograd6"));
}

TEST_CASE("Winograd convolution of few tiles reads its filter as it is", "[algorithms]") {
  const opr::ConvBias::Param same{.pad_mode = schema::PadMode::SameUpper};
  const Case cases[] = {{{1, 7, 7, 48}, {32, 3, 3, 48}, same},
                        {{3, 4, 9, 35}, {19, 3, 3, 35}, same},
                        {{1, 5, 8, 3}, {50, 3, 3, 3}, {.dilations = {2, 1}, .pads_end = {3, 0}}}};
  for (const Case& c : cases)
    CHECK(check(c).contains("winograd_lean") == (dnn::cpu::simd::lean_products() != nullptr));
}

TEST_CASE("Winograd convolution takes 5x5 windows and lines", "[algorithms]") {
  const opr::ConvBias::Param same{.pad_mode = schema::PadMode::SameUpper};
  CHECK(check({{2, 9, 12, 24}, {19, 5, 5, 24}, same}).contains("winograd6"));
  for (int64_t taps : {3, 5, 7}) {
    const char* name = taps == 3 ? "winograd6" : "winograd8";
    CHECK(check({{2, 9, 11, 24}, {19, 1, taps, 24}, same}).contains(name));
    CHECK(check({{2, 9, 11, 21}, {19, taps, 1, 21}, {.pads_begin = {2, 1}}}).contains(name));
    CHECK(check({{2, 61, 16}, {5, taps, 16}, {.dilations = {3}, .pads_end = {4}}}).contains(name));
  }
}

TEST_CASE("wide windows at a stride and long lines fold into Winograd convolutions", "[algorithms]") {
  CHECK(check({{2, 9, 7, 16}, {19, 4, 4, 16}, {.pads_begin = {1, 2}}}).contains("winograd6"));
  const Case cases[] = {
      {{2, 17, 22, 3}, {20, 7, 7, 3}, {.strides = {2, 2}, .pads_begin = {3, 3}, .pads_end = {3, 3}}},
      {{1, 12, 13, 2}, {5, 5, 6, 2}, {.strides = {2, 2}, .pad_mode = schema::PadMode::SameLower}},
      {{1, 26, 21, 1}, {9, 11, 11, 1}, {.strides = {4, 4}, .pads_end = {0, 9}}},
      {{1, 1, 2, 5}, {3, 8, 7, 5}, {.strides = {2, 2}, .pads_begin = {9, 11}}},
      {{2, 150, 19}, {7, 11, 19}, {.dilations = {3}, .pads_begin = {15}, .pads_end = {15}}},
      {{1, 40, 4}, {5, 8, 4}, {.pads_begin = {7}}},
      {{2, 45, 3, 6}, {4, 13, 1, 6}, {.pads_begin = {2, 1}, .pads_end = {9, 0}}},
      {{1, 2, 60, 6}, {4, 1, 24, 6}, {.dilations = {2, 1}}},
  };
  for (const Case& c : cases) CHECK(check(c).contains("winograd_folded"));
}

TEST_CASE("volumes fold into Winograd convolutions of their planes", "[algorithms]") {
  const Case cases[] = {
      {{2, 4, 9, 11, 16}, {19, 3, 3, 3, 16}, {.pads_begin = {1, 1, 1}, .pads_end = {1, 1, 1}}},
      {{1, 9, 7, 6, 32},
       {5, 2, 3, 3, 32},
       {.strides = {2, 1, 1}, .dilations = {3, 2, 1}, .pads_end = {4, 0, 1}}},
      {{1, 1, 6, 6, 16}, {4, 3, 5, 5, 16}, {.pad_mode = schema::PadMode::SameLower}},
      {{2, 3, 8, 7, 5}, {6, 1, 3, 3, 5}, {.pads_begin = {0, 1, 1}}},
      {{2, 5, 8, 7, 5}, {6, 1, 3, 3, 5}, {.strides = {2, 1, 1}, .pads_begin = {1, 1, 1}}},
      {{2, 9, 3, 4, 7}, {6, 3, 1, 1, 7}, {.pads_begin = {1, 0, 0}, .pads_end = {1, 0, 0}}},
  };
  for (const Case& c : cases) CHECK(check(c).contains("winograd_folded"));
}

TEST_CASE("depthwise convolution matches the reference", "[algorithms]") {
  for (int64_t taps : {2, 3, 5, 7}) {
    for (int64_t stride : {1, 2, 3}) {
      const opr::ConvBias::Param param{
          .strides = {stride, stride}, .pads_begin = {taps / 2, taps}, .pads_end = {taps, 1}, .groups = 19};
      CHECK(check({{2, 5, 17, 19}, {19, taps, taps, 1}, param}).contains("depthwise"));
    }
  }
  CHECK(check({{1, 9, 9, 32}, {32, 3, 3, 1}, {.dilations = {2, 3}, .groups = 32}}).contains("depthwise"));
  CHECK(check({{3, 23, 30, 17}, {17, 3, 3, 1}, {.pads_begin = {1, 1}, .groups = 17}}).contains("depthwise"));
  CHECK(check({{1, 9, 31, 9}, {9, 5, 5, 1}, {.dilations = {1, 2}, .pads_begin = {4, 4}, .groups = 9}})
            .contains("depthwise"));
  CHECK(check({{1, 9, 31, 9}, {9, 3, 3, 1}, {.strides = {1, 2}, .dilations = {2, 2}, .groups = 9}})
            .contains("depthwise"));
  CHECK(check({{2, 9, 5, 203}, {203, 3, 3, 1}, {.pads_begin = {1, 1}, .groups = 203}}, ActivationKind::Silu)
            .contains("depthwise"));
  CHECK(check({{1, 3, 5, 256}, {256, 2, 3, 128}, {.groups = 2}}).contains("depthwise"));
  CHECK(check({{2, 20, 8}, {8, 3, 1}, {.pads_begin = {2}, .groups = 8}}).contains("depthwise"));
}

TEST_CASE("narrow groups match the reference", "[algorithms]") {
  for (int64_t size : {2, 4, 8, 16, 32}) {
    for (int64_t stride : {1, 2, 3}) {
      const opr::ConvBias::Param param{.strides = {stride, stride}, .pads_begin = {1, 2}, .groups = 3};
      CHECK(check({{2, 4, 17, 3 * size}, {3 * size, 2, 3, size}, param}).contains("depthwise"));
    }
  }
}

TEST_CASE("every activation fuses into every convolution", "[algorithms]") {
  for (ActivationKind kind : schema::EnumValuesActivationKind()) {
    CHECK(check({{1, 5, 6, 4}, {11, 3, 3, 4}, {}}, kind).contains("winograd4"));
    CHECK(check({{1, 5, 6, 4}, {11, 3, 3, 4}, {}}, kind, DType::Float64).contains("gemm"));
    CHECK(check({{1, 5, 6, 9}, {9, 3, 3, 1}, {.groups = 9}}, kind).contains("depthwise"));
  }
}

}  // namespace
}  // namespace graven::test
