#include "test/support/algorithms.h"
#include "test/support/quantized.h"

#include "dnn/cpu/quantized/gemm_simd.h"
#include "opr/elemwise.h"
#include "opr/pooling.h"
#include "passes/passes.h"

namespace graven::test {
namespace {

using enum DType;
using schema::ActivationKind;
using schema::Format;
using Names = std::set<std::string>;

// Each way from the sum to the result. `build` takes the param, the type of x and that of the addend.
template <class Build>
Names check_steps(int64_t depth, Build build) {
  struct Steps {
    DType x, y;
    std::optional<DType> z;
    schema::Activation activation;
    bool is_rounded = false;
  };
  const Steps all[] = {
      {Int8, Int8, {}, {ActivationKind::Relu, 0, 0}},
      {UInt8, UInt8, {}, {ActivationKind::Clip, -0.5, 0.75}},
      {UInt8, Int32},
      {Int8, Int8, Int8, {ActivationKind::Relu, 0, 0}, true},
      {Int8, UInt8, UInt8},
      {UInt8, Int8, Float32, {ActivationKind::LeakyRelu, 0.25, 0}},
      {Int8, Float32, Float32, {ActivationKind::Silu, 0, 0}},
  };
  Names ran;
  for (const Steps& steps : all) {
    Fixture f;
    schema::QuantizedParam param = steps_for(steps.x, depth, steps.y);
    param.activation = steps.activation;
    if (steps.is_rounded) param.rounded = {0.013F, -9};
    ran.merge(check_algorithms(f, build(f, param, steps.x, steps.z)));
  }
  return ran;
}

struct Case {
  Shape x, w;  // NHWC
  schema::ConvolutionParam param;
};

template <class Op = opr::QuantizedConvBias>
Names check(Case c) {
  c.param.format = Format::NHWC;
  const int64_t channels = c.w.end()[-std::ssize(c.x)];
  return check_steps(element_count(c.w) / channels,
                     [&](Fixture& f, auto param, DType x, std::optional<DType> z) {
                       param.convolution = boxed(c.param);
                       return quantized_linear<Op>(f, param, bytes(f, x, c.x), c.w, channels, z, z == UInt8);
                     });
}

TEST_CASE("quantised convolution gives the reference's integers", "[algorithms]") {
  const Case cases[] = {
      {{1, 1, 1, 1}, {1, 1, 1, 1}},
      {{2, 7, 5, 19}, {37, 1, 1, 19}},
      {{1, 23, 13, 16}, {24, 1, 1, 16}},
      {{3, 9, 9, 64}, {80, 3, 3, 64}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}},
      {{2, 9, 8, 128}, {64, 1, 1, 128}, {.strides = {2, 2}}},
      {{1, 8, 7, 32}, {16, 3, 3, 32}, {.strides = {2, 2}, .pads_begin = {1, 1}, .pads_end = {1, 1}}},
      {{2, 17, 15, 3}, {20, 7, 7, 3}, {.strides = {2, 2}, .pads_begin = {3, 3}, .pads_end = {3, 3}}},
      {{1, 3, 2, 3}, {5, 5, 5, 3}, {.pads_begin = {6, 7}, .pads_end = {2, 6}}},
      {{1, 11, 9, 6}, {9, 3, 2, 2}, {.dilations = {2, 3}, .pads_begin = {2, 0}, .groups = 3}},
      {{2, 5, 5, 32},
       {32, 3, 3, 4},
       {.pads_begin = {1, 1}, .groups = 8, .mode = schema::ConvolutionMode::Convolution}},
      {{1, 5, 4, 100}, {150, 2, 2, 20}, {.groups = 5}},
      {{1, 6, 6, 4}, {8, 3, 3, 1}, {.groups = 4}},
      {{2, 33, 7}, {10, 5, 7}, {.strides = {2}, .pads_begin = {2}}},
      {{2, 4, 5, 6, 3}, {7, 2, 3, 3, 3}, {.strides = {1, 2, 1}, .pads_begin = {1, 1, 1}}},
  };
  for (const Case& c : cases) CHECK(check(c).contains("gemm"));
  CHECK(
      check<opr::QuantizedBatchConvBias>({{3, 5, 4, 6}, {3, 10, 2, 3, 3}, {.pads_end = {1, 1}, .groups = 2}})
          .contains("gemm"));
}

TEST_CASE("a quantised convolution of few outputs takes several pixels to a row", "[algorithms]") {
  const auto same = schema::PadMode::SameUpper;
  const Case cases[] = {
      {{2, 3, 150, 1}, {1, 1, 130, 1}, {.pad_mode = same}},
      {{1, 5, 64, 1}, {8, 1, 33, 1}, {.pad_mode = same}},
      {{2, 19, 23, 5}, {3, 3, 3, 5}, {.pad_mode = same, .mode = schema::ConvolutionMode::Convolution}},
      {{1, 4, 41, 4}, {4, 2, 9, 2}, {.strides = {1, 2}, .pads_begin = {1, 11}, .groups = 2}},
      {{1, 7, 3}, {2, 5, 3}},
      {{1, 3, 4, 11, 2}, {1, 2, 2, 4, 2}, {.strides = {1, 1, 3}, .pads_end = {1, 0, 5}}},
  };
  for (const Case& c : cases) CHECK(check(c).contains("gemm"));
  CHECK(check<opr::QuantizedBatchConvBias>({{3, 5, 12, 6}, {3, 2, 2, 3, 6}}).contains("gemm"));
}

TEST_CASE("quantised Winograd convolution is exact", "[algorithms]") {
  const Case cases[] = {
      {{2, 7, 7, 32}, {35, 3, 3, 32}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}},
      {{1, 4, 71, 16}, {16, 3, 3, 16}, {.pads_begin = {0, 3}, .mode = schema::ConvolutionMode::Convolution}},
      {{1, 20, 12, 16}, {8, 3, 3, 16}},
  };
  for (const Case& c : cases) CHECK(check(c).contains("winograd"));
}

TEST_CASE("quantised depthwise convolution gives the reference's integers", "[algorithms]") {
  const auto same = schema::PadMode::SameUpper;
  const Case cases[] = {
      {{2, 9, 16, 40}, {40, 3, 3, 1}, {.pad_mode = same, .groups = 40}},
      {{1, 30, 15, 19}, {19, 3, 3, 1}, {.strides = {2, 2}, .pad_mode = same, .groups = 19}},
      {{1, 6, 7, 8},
       {8, 5, 5, 1},
       {.pad_mode = same, .groups = 8, .mode = schema::ConvolutionMode::Convolution}},
      {{1, 9, 8, 3}, {3, 2, 5, 1}, {.strides = {3, 2}, .pads_begin = {4, 6}, .groups = 3}},
      {{1, 7, 7, 33}, {33, 7, 7, 1}, {.pad_mode = same, .groups = 33}},
      {{1, 9, 12, 5},
       {5, 3, 2, 1},
       {.strides = {1, 3}, .dilations = {2, 2}, .pads_end = {1, 3}, .groups = 5}},
      {{2, 5, 6, 144}, {144, 3, 3, 1}, {.pad_mode = same, .groups = 144}},
      {{2, 130, 6}, {6, 3, 1}, {.groups = 6}},
      {{2, 9, 16, 19}, {38, 3, 3, 1}, {.strides = {1, 2}, .pad_mode = same, .groups = 19}},
      {{1, 40, 3}, {57, 4, 1}, {.pads_begin = {2}, .groups = 3}},
      {{2, 4, 6, 9, 10}, {10, 3, 3, 3, 1}, {.pad_mode = same, .groups = 10}},
      {{1, 7, 3, 8, 4},
       {12, 2, 1, 3, 1},
       {.strides = {2, 1, 1},
        .dilations = {2, 1, 1},
        .pads_begin = {3, 0, 1},
        .groups = 4,
        .mode = schema::ConvolutionMode::Convolution}},
  };
  for (const Case& c : cases) CHECK(check(c).contains("depthwise"));
}

TEST_CASE("quantised MatMul gives the reference's integers", "[algorithms]") {
  const std::pair<Shape, Shape> cases[] = {{{1, 300}, {300, 70}},    {{2, 7}, {7, 1100}},
                                           {{2, 101, 64}, {64, 96}}, {{2, 1, 5, 9}, {3, 9, 7}},
                                           {{7, 32}, {2, 32, 16}},   {{3, 0}, {0, 4}}};
  for (const auto& shapes : cases) {
    for (const bool transposes : {false, true}) {
      Shape w = shapes.second;
      const int64_t columns = w.back();
      if (transposes) std::swap(w.end()[-1], w.end()[-2]);
      const Names ran =
          check_steps(shapes.first.back(), [&](Fixture& f, auto param, DType x, std::optional<DType> z) {
            param.matmul = boxed(schema::MatMulParam{.transpose_b = transposes});
            return quantized_linear<opr::QuantizedMatMul>(f, param, bytes(f, x, shapes.first), w, columns, z,
                                                          z == UInt8);
          });
      CHECK(ran.contains("gemm") == (shapes.first.back() > 0));
      CHECK(ran.contains("unpacked") == (shapes.first.back() > 0 && !transposes));
    }
  }
}

TEST_CASE("products of extreme bytes do not saturate", "[algorithms]") {
  constexpr int64_t kChannels = 1824;  // The most that Winograd takes.
  Fixture f;
  schema::QuantizedParam param;
  param.x = {1, 0};
  param.dtype = Int32;
  param.convolution = boxed(schema::ConvolutionParam{.format = Format::NHWC});
  const Var y = apply<opr::QuantizedConvBias>(
      param, {f.input_of(Tensor::filled({UInt8, {1, 4, 3, kChannels}}, 255)),
              f.constant(Tensor::filled({Int8, {16, 3, 3, kChannels}}, -128)),
              f.constant(Tensor::filled({Float32, {16}}, 1)), f.constant(Tensor::filled({Int32, {16}}, 7))});
  CHECK(check_algorithms(f, y).contains("winograd"));
  CHECK(f.values_of(y) == std::vector<double>(32, 7 - 255.0 * 128 * 9 * kChannels));
}

TEST_CASE("sums of bytes are widened before they could leave 16 bits", "[algorithms]") {
  schema::QuantizedParam param;
  param.x = {1, 0};
  param.dtype = Int32;
  param.matmul = boxed(schema::MatMulParam());
  // Weights of one sign reach the bound soonest. Those around 64 lie on both sides of it within one pair.
  const std::pair<int, int> ranges[] = {{0, 1}, {0, 3}, {-9, 0}, {-20, 21}, {30, 35}, {60, 67}, {-66, -59}};
  for (const auto& [low, high] : ranges) {
    for (const int64_t rows : {1, 2, 7, 11}) {
      Fixture f;
      const Var y = apply<opr::QuantizedMatMul>(param, {f.input_of(f.random({UInt8, {rows, 1101}}, 253, 256)),
                                                        f.constant(f.random({Int8, {1101, 21}}, low, high)),
                                                        f.constant(Tensor::filled({Float32, {21}}, 1)),
                                                        f.constant(Tensor::filled({Int32, {21}}, 0))});
      const bool has_avx2 =
          dnn::cpu::simd::integer_gemm_kernels(dnn::cpu::simd::IntegerMethod::ShortSums) != nullptr;
      const Names ran = check_algorithms(f, y);
      CHECK((ran.contains("gemm_short") || !has_avx2));
    }
  }
}

TEST_CASE("sums of bytes are exact however far they stray from their mean", "[algorithms]") {
  schema::QuantizedParam param;
  param.x = {1, 0};
  param.dtype = Int32;
  param.matmul = boxed(schema::MatMulParam());
  // Bytes that go with the signs of the weights reach the bound on a run. Rows of the opposite keep the mean.
  const int64_t centre = GENERATE(40, 128, 215), distance = GENERATE(3, 16, 40);
  for (const int64_t size : {8, 51, 52, 64, 65, 127}) {
    constexpr int64_t kRows = 30, kDepth = 550, kColumns = 20;
    Fixture f;
    const Shape signs = f.random({Int32, {kDepth}}, 0, 2).to_vector<int64_t>();
    std::vector<uint8_t> x;
    std::vector<int8_t> w;
    for (int64_t i = 0; i < kRows * kDepth; ++i)
      x.push_back(centre + (signs[i % kDepth] == i / kDepth % 2 ? distance : -distance));
    x[3 * kDepth + 100] = 255;
    for (int64_t i = 0; i < kDepth * kColumns; ++i) w.push_back(signs[i / kColumns] == i % 2 ? size : -size);
    check_algorithms(
        f, apply<opr::QuantizedMatMul>(param, {f.input_of(Tensor::of({kRows, kDepth}, x)),
                                               f.constant(Tensor::of({kDepth, kColumns}, w)),
                                               f.constant(Tensor::filled({Float32, {kColumns}}, 1)),
                                               f.constant(Tensor::filled({Int32, {kColumns}}, 0))}));
  }
}

TEST_CASE("an integer GEMM takes in the bias, residual and activation after it", "[algorithms]") {
  const auto fuses = [](auto after) {
    Fixture f;
    schema::QuantizedParam param = steps_for(UInt8, 50, Float32);
    param.matmul = boxed(schema::MatMulParam());
    const Var y = quantized_linear<opr::QuantizedMatMul>(f, param, bytes(f, UInt8, {2, 9, 50}), {50, 37}, 37);
    return check_algorithms(passes::fuse_elemwise(*f.finish({after(f, y)}))).contains("float_epilogue");
  };
  const auto gelu = [](Var x) { return opr::elemwise(ElemwiseMode::Gelu, {x}); };
  CHECK(fuses([](Fixture& f, Var y) { return f.weight({37}) + y; }));
  CHECK(fuses([](Fixture& f, Var y) { return opr::relu(y + f.input({2, 9, 37})); }));
  CHECK(fuses([&](Fixture& f, Var y) { return gelu(y + f.weight({37})); }));
  CHECK(fuses([](Fixture& f, Var y) { return f.input({2, 9, 37}) + (y + f.input({1, 37})); }));
  CHECK_FALSE(fuses([&](Fixture& f, Var y) { return gelu(y) + f.weight({37}); }));
  CHECK_FALSE(fuses([](Fixture& f, Var y) { return y + f.weight({9, 1}); }));
  CHECK_FALSE(fuses([](Fixture& f, Var y) { return y * f.weight({37}); }));
  CHECK_FALSE(fuses([](Fixture&, Var y) { return y + y; }));
}

TEST_CASE("quantised addition and pooling give the reference's integers", "[algorithms]") {
  const auto with_addend = [](Fixture& f, Var x, std::optional<DType> z, const Shape& shape) {
    return !z ? Vars{x} : Vars{x, is_byte(*z) ? bytes(f, *z, shape) : f.input(shape)};
  };
  for (const int64_t count : {1, 63, 4096, 70001}) {
    CHECK(check_steps(0, [&](Fixture& f, const auto& param, DType x, std::optional<DType> z) {
            return apply<opr::QuantizedAdd>(param, with_addend(f, bytes(f, x, {count}), z, {count}));
          }).contains("vector"));
  }
  schema::PoolingParam window{
      .window = {3, 2}, .strides = {2, 1}, .pads_begin = {1, 1}, .format = Format::NHWC};
  for (const DType dtype : {Int8, UInt8}) {
    Fixture f;
    for (const int64_t channels : {48, 107})
      CHECK(
          check_algorithms(f, opr::pooling(bytes(f, dtype, {2, 7, 5, channels}), window)).contains("vector"));
  }
  for (const auto mode : {schema::PoolingMode::Average, schema::PoolingMode::AverageExcludePadding}) {
    window.mode = mode;
    CHECK(check_steps(0, [&](Fixture& f, auto param, DType x, std::optional<DType> z) {
            param.pooling = boxed(window);
            return apply<opr::QuantizedPooling>(param,
                                                with_addend(f, bytes(f, x, {2, 7, 5, 21}), z, {2, 3, 5, 21}));
          }).contains("vector"));
  }
}

TEST_CASE("Quantize rounds halves to even and saturates", "[algorithms]") {
  Fixture f;
  const std::vector<float> values{0.25F, 0.75F, -0.25F, -0.75F, 1.25F, 1e30F, -1e30F, INFINITY, NAN};
  const opr::QuantizedTensor q = opr::quantize(f.input_of(Tensor::of({9}, values)), {0.5F, 3});
  CHECK(check_algorithms(f, q.integers).contains("loop"));
  CHECK(f.values_of(q.integers) == std::vector<double>{3, 5, 3, 1, 5, 127, -128, 127, -128});
  for (const DType dtype : {Int8, UInt8}) {
    Fixture g;
    CHECK(check_algorithms(g, opr::quantize(g.input({5004}, -3, 3), {0.02F, 100}, dtype).integers)
              .contains("loop"));
    CHECK(check_algorithms(g, opr::dequantize(opr::with_levels(bytes(g, dtype, {5004}), {0.3F, 9})))
              .contains("loop"));
  }
}

TEST_CASE("Quantize and Dequantize take scales and zero points along any axes", "[algorithms]") {
  const std::pair<Shape, Shape> cases[] = {
      {{3, 1, 1}, {3, 1, 1}}, {{21}, {21}}, {{21}, {}}, {{}, {5, 21}}, {{3, 5, 21}, {5, 1}}};
  const DType dtype = GENERATE(Int8, UInt8);
  for (const auto& [of_scale, of_zero_point] : cases) {
    Fixture f;
    const Var scale = f.input(of_scale, 0.01, 0.03), zero_point = bytes(f, dtype, of_zero_point);
    CHECK(check_algorithms(f, opr::quantize(f.input({2, 3, 5, 21}, -3, 3), scale, zero_point).integers)
              .contains("loop"));
    CHECK(check_algorithms(f, opr::dequantize({bytes(f, dtype, {2, 3, 5, 21}), scale, zero_point}))
              .contains("loop"));
  }
  for (const int64_t length : {1, 5, 32, 43, 133}) {
    for (const Shape& shape : {Shape{7, 1}, Shape{length}}) {
      Fixture f;
      const Var scale = f.input(shape, 0.01, 0.03), zero_point = bytes(f, dtype, shape);
      check_algorithms(f, opr::quantize(f.input({7, length}, -3, 3), scale, zero_point).integers);
      check_algorithms(f, opr::dequantize({bytes(f, dtype, {7, length}), scale, zero_point}));
    }
  }
}

TEST_CASE("Dequantize may write over a scale for each element") {
  const int64_t length = GENERATE(9, 37, 100);
  Fixture f;
  const Var scale = opr::elemwise(ElemwiseMode::Abs, {f.input({length}, -3, 3)});
  const GraphPtr graph =
      f.finish({opr::relu(opr::dequantize({bytes(f, Int8, {length}), scale, bytes(f, Int8, {})}))});
  check_close(f.run(graph, "cpu"), f.run(graph));
}

}  // namespace
}  // namespace graven::test
