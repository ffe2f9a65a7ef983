#include "dnn/cuda/fused/squeeze_excite.h"

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/conv/depthwise.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/stream.h"
#include "dnn/cuda/table.h"
#include "schema/pooling.h"
#include "schema/reduce.h"

namespace graven::dnn::cuda {
namespace {

bool averages_pixels(const Problem& problem) {
  if (problem.inputs.empty() || problem.inputs[0].rank() != 4 || problem.inputs[0].dtype != DType::Float16)
    return false;
  const Shape& x = problem.inputs[0].shape;
  if (problem.outputs[0].shape != Shape{x[0], 1, 1, x[3]} || has_empty_input(problem)) return false;
  if (problem.op == "Reduce") return problem.param.as<schema::ReduceParam>().mode == schema::ReduceMode::Mean;
  if (problem.op != "AdaptivePooling") return false;
  const auto& param = problem.param.as<schema::AdaptivePoolingParam>();
  return param.format == Format::NHWC && param.mode != schema::PoolingMode::Max;
}

bool is_dense_layer(const Problem& problem, int64_t most_outputs) {
  if ((problem.op != "ConvBias" && problem.op != "Convolution") || !as_gemm(problem) ||
      has_empty_input(problem))
    return false;
  const EpiloguePlan plan(problem);
  return plan.is_per_channel() && !plan.has_z() && problem.outputs[0].shape[3] <= most_outputs;
}

// Each sample has a few multiprocessors at most, and reads all the weights.
bool is_gate(std::span<const Problem> chain, int64_t pixels) {
  constexpr int64_t kMostElements = 1 << 20, kMostWeights = 1 << 18;
  const Shape& x = chain[0].inputs[0].shape;
  return device_of(chain[0]).hardware().has_clusters && is_dense_layer(chain[1], SqueezeExcite::kMaxHidden) &&
         is_dense_layer(chain[2], SqueezeExcite::kMaxChannels) && x[3] % 8 == 0 &&
         x[3] <= SqueezeExcite::kMaxChannels && pixels * x[3] <= kMostElements && x[0] <= INT32_MAX &&
         chain[1].inputs[1].count() + chain[2].inputs[1].count() <= kMostWeights;
}

// Reads `pixels` of each sample, each of which stands for `weight` of those that the mean is over.
class Gate {
 public:
  Gate(std::span<const Problem> chain, int64_t pixels, int64_t weight)
      : squeeze_(chain[1]),
        excite_(chain[2]),
        squeeze_input_(chain[0].inputs.size()),
        excite_input_(squeeze_input_ + chain[1].inputs.size()) {
    const Shape& x = chain[0].inputs[0].shape;
    gate_ = {.batch = static_cast<int>(x[0]),
             .pixels = static_cast<int>(pixels),
             .channels = static_cast<int>(x[3]),
             .share = static_cast<float>(weight) / static_cast<float>(x[1] * x[2]),
             .squeeze = {static_cast<int>(chain[1].outputs[0].shape[3])},
             .excite = {static_cast<int>(chain[2].outputs[0].shape[3])}};
  }

  void run(const Call& call, const void* x, void* y) const {
    const auto bind = [](SqueezeExcite::Layer& layer, const EpiloguePlan& plan, const Call& own) {
      layer.w = own.inputs[1];
      layer.epilogue = plan.whole(own);
    };
    SqueezeExcite gate = gate_;
    bind(gate.squeeze, squeeze_, from_input(call, squeeze_input_));
    bind(gate.excite, excite_, from_input(call, excite_input_));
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
    gate_.run(from_input(call, gate_input_), call.workspace, call.outputs[1]);
  }

 private:
  KernelPtr depthwise_;
  size_t gate_input_;
  Gate gate_;
};

}  // namespace

Fusion fuse_squeeze_excite(std::span<const Problem> chain) {
  if (chain.size() < 3 || !averages_pixels(chain[0])) return {};
  const int64_t pixels = chain[0].inputs[0].shape[1] * chain[0].inputs[0].shape[2];
  if (!is_gate(chain, pixels)) return {};
  static constexpr Algorithm kAlgorithm{.op = "ConvBias", .name = "squeeze_excite"};
  return {3, &kAlgorithm, make_kernel([gate = Gate(chain, pixels, 1)](const Call& call) {
            gate.run(call, call.inputs[0], call.outputs[0]);
          })};
}

Fusion fuse_depthwise_squeeze_excite(std::span<const Problem> chain) {
  if (chain.size() < 4 || !averages_pixels(chain[1])) return {};
  KernelPtr depthwise = depthwise_with_shares(chain[0]);
  if (!depthwise) return {};
  const DepthwiseStrips strips(convolution_geometry(chain[0]), device_of(chain[0]).hardware());
  if (!is_gate(chain.subspan(1), strips.count())) return {};
  static constexpr Algorithm kAlgorithm{.op = "ConvBias", .name = "depthwise_squeeze_excite"};
  return {4, &kAlgorithm,
          std::make_unique<GatedDepthwise>(std::move(depthwise), chain[0].inputs.size(),
                                           Gate(chain.subspan(1), strips.count(), strips.most_pixels()))};
}

}  // namespace graven::dnn::cuda
