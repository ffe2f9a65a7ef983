#include "test/support/quantized.h"

#include "compiler/compile.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/fake_quantization.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/pooling.h"
#include "test/support/rewrites.h"

// All scales are powers of two, so floats are exact, and a lowered graph must give the very same values.
namespace graven::test {
namespace {

using enum DType;

Var fed(Fixture& f, const Shape& shape, DType dtype = Int8) {
  return opr::dequantize(opr::with_levels(bytes(f, dtype, shape), {0x1p-5F, lowest_quantized(dtype) + 120}));
}

Var fake_quantized(Var x, float scale = 0x1p-3F, int zero_point = 7, DType dtype = Int8) {
  return opr::dequantize(opr::quantize(x, {scale, zero_point}, dtype));
}

Var weight(Fixture& f, const Shape& shape, size_t channel_axis = 0, DType dtype = Int8, int zero_point = 0) {
  Shape along(shape.size(), 1);
  along[channel_axis] = shape[channel_axis];
  std::vector<float> scales(shape[channel_axis]);
  for (size_t c = 0; c < scales.size(); ++c) scales[c] = std::ldexp(1.0F, -7 - static_cast<int>(c % 3));
  const Tensor integers = f.random({dtype, shape}, lowest_quantized(dtype), highest_quantized(dtype) + 1);
  return opr::dequantize({f.constant(integers), f.constant(Tensor::of(along, scales)),
                          f.constant(Tensor::filled({dtype, {}}, zero_point))});
}

Var bias(Fixture& f, const Shape& shape) {
  return opr::cast(f.constant(f.random({Int32, shape}, -999, 999)), Float32) * 0x1p-10;
}

Var convolved(Fixture& f, Var x, int64_t channels = 8) {
  return opr::conv_bias({x, weight(f, {channels, x.shape()[1].value(), 3, 3}), bias(f, {1, channels, 1, 1})},
                        {.pad_mode = schema::PadMode::SameUpper});
}

Var with_huge_bias(Fixture& f) {
  const Var large = f.constant(Tensor::of<float>({3}, {0x1.fffp18F, 1, -1e9F}));
  return apply<opr::MatMul>({}, {fed(f, {3, 90}), weight(f, {90, 3}, 1), large});
}

Var with_fine_bias(Fixture& f) {
  return opr::matmul(fed(f, {3, 9}), weight(f, {9, 4}, 1)) + bias(f, {4}) * 0x1p-8;
}

TEST_CASE("a function of one quantised tensor is a table", "[passes]") {
  const auto gated = [](Var x, DType dtype) {
    return fake_quantized(x * fake_quantized(opr::sigmoid(x), 0x1p-7F, 0, dtype) - 0.25, 0x1p-5F, 9, dtype);
  };
  check_rewrites({
      {"signed to unsigned", [&](Fixture& f) { return Vars{gated(fed(f, {7, 333}), UInt8)}; },
       "Cast Gather Dequantize"},
      {"unsigned to signed", [&](Fixture& f) { return Vars{gated(fed(f, {7, 333}, UInt8), Int8)}; },
       "Cast Gather Dequantize"},
      {"a sum with one quantised number",
       [](Fixture& f) {
         const Var x = fed(f, {1});
         const Var half =
             opr::dequantize(opr::with_levels(f.constant(Tensor::filled({Int8, {1}}, 4)), {0x1p-3F, 0}));
         return Vars{fake_quantized(x + half)};
       },
       "Cast Gather Dequantize"},
      {"not of two tensors", [](Fixture& f) { return Vars{fake_quantized(fed(f, {9}) * fed(f, {9}))}; },
       "Dequantize Dequantize Multiply Quantize Dequantize"},
  });
}

TEST_CASE("operators between Dequantize and Quantize run on integers", "[passes]") {
  check_rewrites({
      {"a residual block",
       [](Fixture& f) {
         const Var x = fed(f, {2, 8, 5, 6}, UInt8);
         const Var inner = fake_quantized(opr::relu(convolved(f, x)), 0x1p-4F, -128);
         return Vars{fake_quantized(opr::relu(fake_quantized(convolved(f, inner), 0.25F, 99, UInt8) + x))};
       },
       "Transpose QuantizedConvBias QuantizedConvBias Transpose Dequantize"},
      {"a result that is read twice is added by a node of its own",
       [](Fixture& f) {
         const Var y = fake_quantized(opr::matmul(fed(f, {3, 9}), weight(f, {9, 4}, 1)));
         return Vars{y, fake_quantized(y + fed(f, {3, 4}))};
       },
       "QuantizedMatMul Dequantize QuantizedAdd Dequantize"},
      {"a float result, and weights that were scaled and moved",
       [](Fixture& f) {
         const Var w = opr::transpose(weight(f, {5, 9}, 0, UInt8, 128), {1, 0});
         return Vars{opr::relu(opr::matmul(fed(f, {2, 3, 9}), w) * -2.0 + bias(f, {5}) + f.input({2, 3, 5}))};
       },
       "QuantizedMatMul"},
      {"Quantize moves in front of a maximum and a concatenation",
       [](Fixture& f) {
         const Var x = fed(f, {1, 4, 6, 6});
         const Var both = opr::concat({convolved(f, x), opr::relu(convolved(f, x, 3))}, 1);
         return Vars{fake_quantized(opr::pooling(both, {.window = {2, 2}}))};
       },
       "Transpose QuantizedConvBias QuantizedConvBias Concat Pooling Transpose Dequantize"},
      {"an average",
       [](Fixture& f) {
         return Vars{fake_quantized(
             opr::pooling(fed(f, {1, 4, 6, 6}), {.mode = schema::PoolingMode::Average, .window = {2, 2}}))};
       },
       "Transpose QuantizedPooling Transpose Dequantize"},
      {"a bias that fills 32 bits",
       [](Fixture& f) { return Vars{fake_quantized(with_huge_bias(f), 0x1p13F)}; },
       "QuantizedMatMul Dequantize"},
      {"which costs no weight its last bits where the result stays float",
       [](Fixture& f) { return Vars{with_huge_bias(f)}; }, "QuantizedMatMul Add"},
      {"a bias between the steps of the sum is rounded before a far coarser Quantize",
       [](Fixture& f) { return Vars{fake_quantized(opr::relu(with_fine_bias(f)), 1)}; },
       "QuantizedMatMul Dequantize"},
      {"but not before one that is as fine",
       [](Fixture& f) { return Vars{fake_quantized(with_fine_bias(f), 0x1p-12F)}; },
       "QuantizedMatMul Add Quantize Dequantize"},
      {"nor where the result stays float", [](Fixture& f) { return Vars{with_fine_bias(f)}; },
       "QuantizedMatMul Add"},
      {"a bias between the coarse steps of small weights stays exact",
       [](Fixture& f) {
         const Var w = opr::dequantize(opr::with_levels(f.constant(f.random({Int8, {9, 4}}, -1, 2)), {1, 0}));
         return Vars{opr::relu(opr::matmul(fed(f, {3, 9}), w) + f.weight({4}))};
       },
       "QuantizedMatMul FusedElemwise"},
      {"a table is looked up as integers",
       [](Fixture& f) {
         const Var table =
             opr::dequantize(opr::with_levels(f.constant(f.random({Int8, {9, 4}}, -99, 99)), {0.5F, 3}));
         return Vars{opr::gather(table, f.input_of(f.random({Int64, {5}}, 0, 9)))};
       },
       "Gather Dequantize"},
      {"two operands that are both fed",
       [](Fixture& f) {
         const Var b = opr::dequantize(opr::with_levels(bytes(f, Int8, {2, 9, 4}), {0.5F, 0}));
         return Vars{opr::matmul(fed(f, {2, 3, 9}), b)};
       },
       "QuantizedMatMul"},
  });
}

TEST_CASE("what integers cannot express stays in floats", "[passes]") {
  check_rewrites({
      {"weights around another zero",
       [](Fixture& f) { return Vars{opr::matmul(fed(f, {3, 40}), weight(f, {40, 8}, 1, UInt8, 20))}; },
       "Dequantize MatMul"},
      {"scales along the depth",
       [](Fixture& f) { return Vars{opr::matmul(fed(f, {3, 40}), weight(f, {40, 8}, 0))}; },
       "Dequantize MatMul"},
      {"fed weights with very many channels",
       [](Fixture& f) {
         const Var w = bytes(f, Int8, {2, opr::kMostFilled + 1});
         return Vars{opr::matmul(fed(f, {1, 2}), opr::dequantize(opr::with_levels(w, {0x1p-5F, 0})))};
       },
       "Dequantize Dequantize MatMul"},
      {"weights that are far larger than what is stored",
       [](Fixture& f) {
         const Var w = opr::broadcast_to(weight(f, {1, 1}), {1, 10000});
         return Vars{opr::matmul(fed(f, {1, 1}), w)};
       },
       "Broadcast Dequantize MatMul"},
      {"a sum that could overflow",
       [](Fixture& f) {
         const Var w =
             opr::dequantize(opr::with_levels(f.constant(Tensor::filled({Int8, {70000, 1}}, 127)), {1, 0}));
         return Vars{opr::matmul(fed(f, {1, 70000}), w)};
       },
       "Dequantize MatMul"},
      {"parts on different scales",
       [](Fixture& f) { return Vars{opr::concat({fed(f, {3}), fed(f, {3}, UInt8)}, 0)}; },
       "Dequantize Dequantize Concat"},
  });
}

TEST_CASE("fake quantisation becomes real", "[passes]") {
  Fixture f;
  const auto number = [&](double value) { return f.constant(Tensor::filled({Float32, {}}, value)); };
  const Var x = apply<opr::FakeQuant>({.qmin = 0, .qmax = 255},
                                      {f.input({2, 4, 5, 5}, -3, 3), number(0x1p-5), number(100)});
  const Var w = apply<opr::TQT>({.qmin = -127, .qmax = 127}, {f.weight({6, 4, 3, 3}, -2.2, 2.2), number(-6)});
  const Var y = opr::relu(opr::convolution(x, w, {}));
  const GraphPtr trained =
      f.finish({apply<opr::LSQ>({.qmin = -8, .qmax = 7}, {y, number(0.5), number(-2), number(1)})});
  const GraphPtr lowered = compiler::optimize(trained, {.precision = "int8"});
  CHECK(operators_of(*lowered) == "Quantize Transpose QuantizedConvBias Transpose Dequantize");
  CHECK(f.run(lowered, "cpu")[0].to_vector<double>() == f.run(trained)[0].to_vector<double>());
}

}  // namespace
}  // namespace graven::test
