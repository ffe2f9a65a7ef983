#include "schema/quantization.h"

#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"
#include "dnn/quantized_geometry.h"

namespace graven::dnn::portable {
namespace {

template <bool kIsInverse>
LaunchList quantize(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  const Quantize functor{kIsInverse, problem.inputs[2].dtype == DType::Int8,
                         broadcast_indexer(problem.inputs[1].shape, y.shape),
                         broadcast_indexer(problem.inputs[2].shape, y.shape)};
  return {{{functor, y.count(), 40}}};
}

LaunchList linear(const Problem& problem) {
  const QuantizedLinear functor{linear_geometry(problem), requantization_of(problem)};
  const WindowGeometry& g = functor.linear.g;
  return {{{functor, problem.outputs[0].count(), 8 * g.taps() * g.group_inputs()}}};
}

LaunchList add(const Problem& problem) {
  return {{{QuantizedAdd{requantization_of(problem)}, problem.outputs[0].count(), 40}}};
}

LaunchList pooling(const Problem& problem) {
  const QuantizedPooling functor{
      quantized_pooling_geometry(problem),
      problem.param.as<schema::QuantizedParam>().pooling->mode == schema::PoolingMode::Average,
      requantization_of(problem)};
  require(functor.counts_padding || every_window_meets_image(functor.g),
          "a window lies wholly in the padding");
  return {{{functor, problem.outputs[0].count(), 8 * functor.g.taps()}}};
}

}  // namespace

Rows quantization_rows() {
  return {
      {"Dequantize", quantize<true>},
      {"Quantize", quantize<false>},
      {"QuantizedAdd", add},
      {"QuantizedBatchConvBias", linear, true},
      {"QuantizedConvBias", linear, true},
      {"QuantizedMatMul", linear, true},
      {"QuantizedPooling", pooling},
  };
}

}  // namespace graven::dnn::portable
