#pragma once

#include <algorithm>

#include "dnn/cpu/conv/stem.h"
#include "dnn/cpu/fused/member.h"

namespace graven::dnn::cpu {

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

// A transposition and its stem, with nothing after them.
class LoneStem final : public Kernel {
 public:
  explicit LoneStem(const Problem& convolution, size_t next_input = 0)
      : stem_(convolution, next_input, workspace_) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  void prepare(Weights& weights, Stream& stream) override { stem_.prepare(weights, stream); }
  void run(const Call& call) override {
    stem_.use(call, [](Stem& stem, const Call& own) { stem.run(own); });
  }

 private:
  WorkspaceLayout workspace_;
  StemMember stem_;
};

}  // namespace graven::dnn::cpu
