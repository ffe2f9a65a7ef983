#include "test/support/quantized.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

using enum DType;

Var convolution(Fixture& f, std::optional<DType> z) {
  schema::QuantizedParam param = steps_for(UInt8, 50, Int8);
  param.convolution = boxed(schema::ConvolutionParam{.strides = {2, 1}, .pads_begin = {1, 0}, .groups = 2});
  param.activation = {schema::ActivationKind::Relu, 0, 0};
  return quantized_linear<opr::QuantizedConvBias>(f, param, bytes(f, UInt8, {2, 4, 6, 5}), {6, 2, 3, 3}, 6,
                                                  z);
}

Var batch_convolution(Fixture& f, std::optional<DType> z) {
  schema::QuantizedParam param = steps_for(Int8, 50, Float32);
  param.convolution = boxed(schema::ConvolutionParam{.pads_end = {1, 1}, .format = schema::Format::NHWC});
  return quantized_linear<opr::QuantizedBatchConvBias>(f, param, bytes(f, Int8, {2, 4, 5, 3}),
                                                       {2, 5, 2, 3, 3}, 5, z);
}

Var matmul(Fixture& f, std::optional<DType> z) {
  schema::QuantizedParam param = steps_for(Int8, 19, z ? UInt8 : Int32);
  param.matmul = boxed(schema::MatMulParam{.transpose_b = true});
  return quantized_linear<opr::QuantizedMatMul>(f, param, bytes(f, Int8, {2, 1, 5, 19}), {3, 7, 19}, 7, z);
}

Var pooling(Fixture& f, const Vars& inputs) {
  schema::QuantizedParam param = steps_for(Int8, 0, UInt8);
  param.pooling = boxed(schema::PoolingParam{.mode = schema::PoolingMode::Average,
                                             .window = {2, 3},
                                             .pads_begin = {1, 1},
                                             .format = schema::Format::NHWC});
  return f.graph->add<opr::QuantizedPooling>(param, inputs).output();
}

const AddSamples kSamples{
    [](Fixture& f) {
      return opr::quantize(f.input_of(f.random({Float32, {3, 5, 7}}, -3, 3)),
                           f.constant(f.random({Float32, {5, 1}}, 0.01, 0.05)), bytes(f, UInt8, {5, 1}))
          .integers;
    },
    [](Fixture& f) { return opr::dequantize(opr::with_levels(bytes(f, Int8, {3, 37}), {0.3F, -5})); },
    [](Fixture& f) { return convolution(f, std::nullopt); },
    [](Fixture& f) { return convolution(f, Int8); },
    [](Fixture& f) { return batch_convolution(f, std::nullopt); },
    [](Fixture& f) { return batch_convolution(f, Float32); },
    [](Fixture& f) { return matmul(f, std::nullopt); },
    [](Fixture& f) { return matmul(f, UInt8); },
    [](Fixture& f) { return apply<opr::QuantizedAdd>(steps_for(UInt8, 0, Int8), {bytes(f, UInt8, {41})}); },
    [](Fixture& f) {
      return apply<opr::QuantizedAdd>(steps_for(Int8, 0, Int8),
                                      {bytes(f, Int8, {3, 29}), bytes(f, UInt8, {3, 29})});
    },
    [](Fixture& f) { return pooling(f, {bytes(f, Int8, {2, 4, 5, 19})}); },
    [](Fixture& f) { return pooling(f, {bytes(f, Int8, {1, 3, 3, 4}), bytes(f, Int8, {1, 3, 2, 4})}); },
};

}  // namespace
}  // namespace graven::test
