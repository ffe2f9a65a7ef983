#include "dnn/cost.h"

#include "dnn/attention_geometry.h"
#include "dnn/geometry.h"
#include "dnn/quantized_geometry.h"

namespace graven::dnn {
namespace {

int64_t multiply_adds_per_output(const Problem& problem) {
  if (problem.op == "MatMul") return matmul_geometry(problem).k;
  if (problem.op == "Convolution" || problem.op == "ConvBias") {
    const WindowGeometry g = convolution_geometry(problem);
    return g.taps() * g.group_inputs();
  }
  if (is_quantized_linear(problem)) {
    const WindowGeometry g = linear_geometry(problem).g;
    return g.taps() * g.group_inputs();
  }
  if (problem.op == "Attention") {
    const AttentionGeometry g = attention_geometry(problem);
    return g.keys + g.keys * g.size / g.value_size;
  }
  return 0;
}

double multiply_adds(const Problem& problem) {
  if (problem.op == "ConvolutionBackwardData" || problem.op == "ConvolutionBackwardFilter") {
    const WindowGeometry g = convolution_geometry(problem);
    return static_cast<double>(g.batch * g.out_strides().sample) *
           static_cast<double>(g.filter_strides().sample);
  }
  return static_cast<double>(problem.outputs[0].count()) *
         static_cast<double>(multiply_adds_per_output(problem));
}

}  // namespace

Cost cost_of(const Problem& problem) {
  Cost cost{2 * multiply_adds(problem), 0};
  for (const TensorDesc& desc : problem.inputs) cost.bytes += static_cast<double>(desc.bytes());
  for (const TensorDesc& desc : problem.outputs) cost.bytes += static_cast<double>(desc.bytes());
  return cost;
}

}  // namespace graven::dnn
