#include "dnn/patterns.h"
#include "dnn/operators.h"
#include "schema/elemwise.h"
#include "schema/tensor.h"

namespace graven::dnn {

bool is_forward_convolution(const Problem& problem) {
  return problem.is<op::Convolution, op::ConvBias>();
}

bool transposes_to_nhwc(const Problem& problem) {
  const auto* param = problem.as<op::Transpose>();
  return param != nullptr && param->permutation.size() == 4 && param->permutation == Axes{0, 2, 3, 1};
}

std::optional<size_t> channel_gate_of(const Problem& problem) {
  const auto* param = problem.as<op::Elemwise>();
  const Shape& image = problem.outputs[0].shape;
  if (param == nullptr || param->mode != schema::ElemwiseMode::Multiply || image.size() != 4)
    return std::nullopt;
  const size_t gate = problem.inputs[0].shape == image ? 1 : 0;
  const bool fits = problem.inputs[1 - gate].shape == image &&
                    problem.inputs[gate].shape == Shape{image[0], 1, 1, image[3]};
  return fits ? std::optional(gate) : std::nullopt;
}

}  // namespace graven::dnn
