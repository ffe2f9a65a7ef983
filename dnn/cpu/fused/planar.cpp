#include "dnn/cpu/conv/planar.h"

#include <numeric>

#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/fused/member.h"
#include "schema/tensor.h"

namespace graven::dnn::cpu {
namespace {

// Whether it moves the channels from the second axis to the last, or else back.
bool moves_channels(const Problem& problem, bool to_last) {
  const auto* param = problem.as<op::Transpose>();
  if (param == nullptr || param->permutation.size() < 3) return false;
  Axes axes(param->permutation.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin() + 1, to_last ? axes.begin() + 2 : axes.end() - 1, axes.end());
  return param->permutation == axes;
}

Match match(const Dag& dag) {
  Match match{.nodes = {dag.root()}};
  if (dag[dag.root()].is<op::Transpose>()) {
    const std::vector<Dag::Reader> readers = dag.readers(dag.root());
    if (!moves_channels(dag[dag.root()], /*to_last=*/true) || readers.size() != 1) return {};
    const size_t image_input = is_forward_convolution(dag[readers[0].node]) ? 0 : 1;
    if (readers[0].input != image_input) return {};
    match.nodes.push_back(readers[0].node);
  }
  if (!supports_planar(dag[match.nodes.back()])) return {};
  const std::vector<Dag::Reader> readers = dag.readers(match.nodes.back());
  if (readers.size() == 1 && moves_channels(dag[readers[0].node], /*to_last=*/false)) {
    Match longer = match;
    longer.nodes.push_back(readers[0].node);
    if (dag.can_fuse(longer)) return longer;
  }
  return match.nodes.size() > 1 ? match : Match();
}

// The convolution's kernel, with the transposition's input in the place of its image.
class TransposingPlanar final : public Kernel, Weights {
 public:
  explicit TransposingPlanar(const Fusion& fusion)
      : inputs_(fusion[1].inputs.size()),
        image_input_(is_forward_convolution(fusion[1]) ? 0 : 1),
        kernel_(create_planar(fusion[1], {.source = true, .result = fusion.parts.size() == 3})) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  void prepare(Weights& weights, Stream& stream) override {
    step_weights_ = &weights;
    kernel_->prepare(*this, stream);
  }
  void run(const Call& call) override {
    std::copy_n(call.inputs + 1, inputs_.size(), inputs_.begin());
    inputs_[image_input_] = call.inputs[0];
    kernel_->run({inputs_.data(), call.outputs, call.workspace, call.stream});
  }

 private:
  const void* pack(size_t input, std::string_view layout, int64_t bytes, Packer packer) override {
    return step_weights_->pack(1 + input, layout, bytes, packer);
  }

  std::vector<const void*> inputs_;
  const size_t image_input_;
  const KernelPtr kernel_;
  Weights* step_weights_ = nullptr;
};

KernelPtr create(const Fusion& fusion) {
  if (fusion[0].is<op::Transpose>()) return std::make_unique<TransposingPlanar>(fusion);
  return create_planar(fusion[0], {.result = true});
}

}  // namespace

FusionRules planar_rules() {
  return rooted_at({"Transpose", "ConvBias", "Convolution", "ConvolutionBackwardData"},
                   {{.name = "planar_nchw", .match = match, .create = create, .pays = planar_pays}});
}

}  // namespace graven::dnn::cpu
