#pragma once

#include <utility>

#include "dnn/cpu/conv/convolution_kernel.h"
#include "dnn/patterns.h"

namespace graven::dnn::cpu {

// What a fused step can take in: a convolution over images whose filter is a constant.
inline bool is_image_convolution(const Problem& problem) {
  return is_forward_convolution(problem) && ConvolutionKernel::supports(problem) &&
         problem.inputs[0].rank() == 4 && problem.is_constant(1);
}

// Whether each output pixel reads just the input pixel at the same place, and all its channels.
inline bool is_pointwise_convolution(const Problem& problem) {
  if (!is_image_convolution(problem)) return false;
  const WindowGeometry g = convolution_geometry(problem);
  return g.groups == 1 && is_pointwise(g);
}

// One kernel of a fused step, with its share of the inputs and the workspace.
template <class K>
class ChainMember final : Weights {
 public:
  template <class... Args>
  ChainMember(const Problem& problem, size_t& next_input, WorkspaceLayout& workspace, Args... args)
      : kernel(problem, args...),
        first_input_(std::exchange(next_input, next_input + problem.inputs.size())),
        workspace_(workspace.add<std::byte>(kernel.workspace_bytes())) {}

  void prepare(Weights& weights, Stream& stream) {
    chain_weights_ = &weights;
    kernel.prepare(*this, stream);
  }
  Call share_of(const Call& call) const {
    return {call.inputs + first_input_, call.outputs, workspace_.in(call), call.stream};
  }

  K kernel;

 private:
  const void* pack(size_t input, std::string_view layout, int64_t bytes, Packer packer) override {
    return chain_weights_->pack(first_input_ + input, layout, bytes, packer);
  }

  size_t first_input_;
  WorkspaceLayout::Part<std::byte> workspace_;
  Weights* chain_weights_ = nullptr;
};

}  // namespace graven::dnn::cpu
