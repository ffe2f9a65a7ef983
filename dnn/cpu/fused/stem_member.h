#pragma once

#include <algorithm>

#include "dnn/cpu/conv/stem.h"
#include "dnn/cpu/fused/member.h"

namespace graven::dnn::cpu {

inline bool is_stem(const Problem& problem) {
  return is_image_convolution(problem) && Stem::supports(problem);
}

// A stem reads the input of the transposition before it, which is input 0 of the chain.
class StemMember {
 public:
  StemMember(const Problem& convolution, size_t& next_input, WorkspaceLayout& workspace)
      : member_(convolution, ++next_input, workspace), input_count_(convolution.inputs.size()) {}

  void prepare(Weights& weights, Stream& stream) { member_.prepare(weights, stream); }
  template <class Use>
  void use(const Call& call, Use use) {
    Call own = member_.share_of(call);
    const void* inputs[kMostInputs];
    std::copy_n(own.inputs, input_count_, inputs);
    inputs[0] = call.inputs[0];
    own.inputs = inputs;
    use(member_.kernel, own);
  }

 private:
  static constexpr size_t kMostInputs = 4;  // Image, filter, bias and residual.

  ChainMember<Stem> member_;
  size_t input_count_;
};

}  // namespace graven::dnn::cpu
