#include "dnn/cpu/algorithms.h"

#include <algorithm>

#include "dnn/portable/host.h"

namespace graven::dnn::cpu {

Algorithms algorithms() {
  return concatenate({
      // The special convolutions come before the general one.
      depthwise_algorithms(),
      winograd_algorithms(),
      convolution_algorithms(),
      attention_algorithms(),
      batch_norm_algorithms(),
      elemwise_algorithms(),
      filter_gradient_algorithms(),
      integer_elemwise_algorithms(),
      layout_algorithms(),
      matmul_algorithms(),
      movement_algorithms(),
      normalization_algorithms(),
      pooling_algorithms(),
      pooling_gradient_algorithms(),
      recurrence_algorithms(),
      resize_algorithms(),
      transposed_convolution_algorithms(),
      portable::cpu_algorithms(),
  });
}

bool is_plain_float32(const Problem& problem) {
  const auto plain = [](const TensorDesc& desc) { return desc.dtype == DType::Float32 && desc.count() > 0; };
  return std::ranges::all_of(problem.inputs, plain) && std::ranges::all_of(problem.outputs, plain);
}

}  // namespace graven::dnn::cpu
