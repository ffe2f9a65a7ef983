#include "runtime/cost.h"

namespace graven::runtime {

double bytes_of(const dnn::Problem& problem) {
  double bytes = 0;
  for (const TensorDesc& desc : problem.inputs) bytes += static_cast<double>(desc.bytes());
  for (const TensorDesc& desc : problem.outputs) bytes += static_cast<double>(desc.bytes());
  return bytes;
}

double flops_of(const OperatorType& type, const dnn::Problem& problem) {
  return problem.outputs[0].count() > 0
             ? 2 * type.multiply_adds(problem.param, problem.inputs, problem.outputs[0])
             : 0;
}

Cost cost_of(const Step& step) {
  const BoundKernel& bound = *step.bound;
  if (!bound.fusion) return {flops_of(*step.last_node().type, bound.problem), bytes_of(bound.problem)};
  Cost cost{.bytes = bytes_of(bound.problem)};
  for (size_t part = 0; part < bound.fusion->parts.size(); ++part)
    cost.flops += flops_of(*step.wiring->nodes[part]->type, bound.fusion->parts[part]);
  for (size_t input = 0; input < bound.problem.inputs.size(); ++input) {
    if (bound.fusion->sources[input]) cost.bytes -= static_cast<double>(bound.problem.inputs[input].bytes());
  }
  return cost;
}

}  // namespace graven::runtime
