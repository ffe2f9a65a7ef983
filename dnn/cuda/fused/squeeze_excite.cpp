#include "dnn/cuda/fused/squeeze_excite.h"

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/conv/depthwise.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/fused/family.h"
#include "dnn/cuda/stream.h"
#include "dnn/patterns.h"
#include "schema/pooling.h"
#include "schema/reduce.h"

namespace graven::dnn::cuda {
namespace {

bool averages_pixels(const Problem& problem) {
  if (problem.inputs.empty() || problem.inputs[0].rank() != 4 || problem.inputs[0].dtype != DType::Float16)
    return false;
  const Shape& x = problem.inputs[0].shape;
  if (problem.outputs[0].shape != Shape{x[0], 1, 1, x[3]} || has_empty_input(problem)) return false;
  if (problem.is<op::Reduce>())
    return problem.param.as<schema::ReduceParam>().mode == schema::ReduceMode::Mean;
  if (!problem.is<op::AdaptivePooling>()) return false;
  const auto& param = problem.param.as<schema::AdaptivePoolingParam>();
  return param.format == Format::NHWC && param.mode != schema::PoolingMode::Max;
}

template <int64_t kMostOutputs>
bool is_dense_layer(const Problem& problem) {
  if (!is_forward_convolution(problem) || !as_gemm(problem) || has_empty_input(problem)) return false;
  const EpiloguePlan plan(problem);
  return plan.is_per_channel() && !plan.has_z() && problem.outputs[0].shape[3] <= kMostOutputs;
}

bool is_mean(const Problem& problem) {
  if (!averages_pixels(problem) || !device_of(problem).hardware().has_clusters) return false;
  const TensorDesc& x = problem.inputs[0];
  return x.shape[3] % 8 == 0 && x.shape[3] <= SqueezeExcite::kMaxChannels &&
         x.count() / x.shape[0] <= INT32_MAX && x.shape[0] <= INT32_MAX;
}

constexpr auto kIsSqueeze = is_dense_layer<SqueezeExcite::kMaxHidden>;
constexpr auto kIsExcite = is_dense_layer<SqueezeExcite::kMaxChannels>;

// Reads `pixels` of each sample, each of which stands for `weight` of those that the mean is over.
class Gate {
 public:
  Gate(std::span<const Problem> parts, int64_t pixels, int64_t weight)
      : squeeze_(parts[1]),
        excite_(parts[2]),
        squeeze_input_(parts[0].inputs.size()),
        excite_input_(squeeze_input_ + parts[1].inputs.size()) {
    const Shape& x = parts[0].inputs[0].shape;
    gate_ = {.batch = static_cast<int>(x[0]),
             .pixels = static_cast<int>(pixels),
             .channels = static_cast<int>(x[3]),
             .share = static_cast<float>(weight) / static_cast<float>(x[1] * x[2]),
             .squeeze = {static_cast<int>(parts[1].outputs[0].shape[3])},
             .excite = {static_cast<int>(parts[2].outputs[0].shape[3])}};
  }

  void run(const Call& call, const void* x, void* y) const {
    const auto bind = [](SqueezeExcite::Layer& layer, const EpiloguePlan& plan, const Call& own) {
      layer.w = own.inputs[1];
      layer.epilogue = plan.whole(own);
    };
    SqueezeExcite gate = gate_;
    bind(gate.squeeze, squeeze_, call.from_input(squeeze_input_));
    bind(gate.excite, excite_, call.from_input(excite_input_));
    gate.x = x;
    gate.y = y;
    cuda::run(queue_of(call), gate);
  }

 private:
  EpiloguePlan squeeze_, excite_;
  size_t squeeze_input_, excite_input_;
  SqueezeExcite gate_{};
};

class GatedDepthwise final : public Kernel {
 public:
  GatedDepthwise(KernelPtr depthwise, size_t its_inputs, const Gate& gate)
      : depthwise_(std::move(depthwise)), gate_input_(its_inputs), gate_(gate) {}

  int64_t workspace_bytes() const override { return depthwise_->workspace_bytes(); }
  void prepare(Weights& weights, Stream& stream) override { depthwise_->prepare(weights, stream); }

  void run(const Call& call) override {
    depthwise_->run(call);
    gate_.run(call.from_input(gate_input_), call.workspace, call.outputs[1]);
  }

 private:
  KernelPtr depthwise_;
  size_t gate_input_;
  Gate gate_;
};

Match match_gate(const Dag& dag) {
  return dag.path({{is_mean}, {kIsSqueeze}, {kIsExcite}});
}

KernelPtr create_gate(const Fusion& fusion) {
  const Shape& x = fusion[0].inputs[0].shape;
  return make_kernel([gate = Gate(fusion.parts, x[1] * x[2], 1)](const Call& call) {
    gate.run(call, call.inputs[0], call.outputs[0]);
  });
}

Match match_depthwise(const Dag& dag) {
  return dag.path({{.accepts = has_depthwise_strips, .is_kept = true}, {is_mean}, {kIsSqueeze}, {kIsExcite}});
}

KernelPtr create_depthwise(const Fusion& fusion) {
  const DepthwiseStrips strips(convolution_geometry(fusion[0]), device_of(fusion[0]).hardware());
  const Gate gate(std::span(fusion.parts).subspan(1), strips.count(), strips.most_pixels());
  return std::make_unique<GatedDepthwise>(depthwise_with_shares(fusion[0]), fusion[0].inputs.size(), gate);
}

}  // namespace

FusionRules squeeze_excite_rules() {
  return {
      {"Reduce", "squeeze_excite", match_gate, create_gate, squeeze_excite_pays},
      {"AdaptivePooling", "squeeze_excite", match_gate, create_gate, squeeze_excite_pays},
      {"ConvBias", "depthwise_squeeze_excite", match_depthwise, create_depthwise, squeeze_excite_pays},
      {"Convolution", "depthwise_squeeze_excite", match_depthwise, create_depthwise, squeeze_excite_pays}};
}

}  // namespace graven::dnn::cuda
