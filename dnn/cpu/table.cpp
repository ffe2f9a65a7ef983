#include "dnn/cpu/table.h"

#include <algorithm>

#include "dnn/portable/host.h"
#include "schema/convolution.h"

namespace graven::dnn::cpu {

Algorithms algorithms() {
  return concatenate({
      // The special convolutions come before the general one.
      depthwise_algorithms(),
      lean_winograd_algorithms(),
      winograd_algorithms(),
      folded_convolution_algorithms(),
      convolution_algorithms(),
      quantized_depthwise_algorithms(),
      quantized_winograd_algorithms(),
      quantized_gemm_algorithms(),
      // So does the recurrence that has vector gates.
      recurrence_algorithms(),
      recurrence_step_algorithms(),
      // The order of the rest does not matter.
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
      quantized_row_algorithms(),
      resize_algorithms(),
      transposed_convolution_algorithms(),
      portable::cpu_algorithms(),
  });
}

bool is_plain(const Problem& problem, DType dtype) {
  const auto plain = [&](const TensorDesc& desc) { return desc.dtype == dtype && desc.count() > 0; };
  return std::ranges::all_of(problem.inputs, plain) && std::ranges::all_of(problem.outputs, plain);
}

bool is_plain_convolution(const Problem& problem, DType dtype) {
  const auto& param = problem.param.as<schema::ConvolutionParam>();
  return is_plain(problem, dtype) && param.format == schema::Format::NHWC &&
         param.mode == schema::ConvolutionMode::CrossCorrelation;
}

}  // namespace graven::dnn::cpu
