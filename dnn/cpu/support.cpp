#include "dnn/cpu/support.h"
#include <algorithm>
#include "schema/convolution.h"

namespace graven::dnn::cpu {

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
