#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/fused/stem_member.h"

namespace graven::dnn::cpu {
namespace {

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

Match match(const Dag& dag) {
  return dag.path({{transposes_to_nhwc}, {is_stem}});
}

KernelPtr create(const Fusion& fusion) {
  return std::make_unique<LoneStem>(fusion[1]);
}

}  // namespace

FusionRules stem_rules() {
  return {{"Transpose", "stem", match, create}};
}

}  // namespace graven::dnn::cpu
