#include "dnn/cuda/kernels/squeeze_excite.h"

#include "dnn/cuda/algorithms.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/linear.h"
#include "dnn/cuda/stream.h"
#include "schema/pooling.h"
#include "schema/reduce.h"

namespace graven::dnn::cuda {
namespace {

bool averages_cells(const Problem& problem) {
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
  if ((problem.op != "ConvBias" && problem.op != "Convolution") || !as_product(problem) ||
      has_empty_input(problem))
    return false;
  const EpiloguePlan plan(problem);
  return plan.is_per_channel() && !plan.has_z() && problem.outputs[0].shape[3] <= most_outputs;
}

}  // namespace

Fusion fuse_squeeze_excite(std::span<const Problem> chain) {
  // Each sample has a few multiprocessors at most, and reads all the weights.
  constexpr int64_t kMostElements = 1 << 20, kMostWeights = 1 << 18;
  if (chain.size() < 3 || !device_of(chain[0]).hardware().has_clusters || !averages_cells(chain[0]) ||
      !is_dense_layer(chain[1], SqueezeExcite::kMaxHidden) ||
      !is_dense_layer(chain[2], SqueezeExcite::kMaxChannels)) {
    return {};
  }
  const Shape& x = chain[0].inputs[0].shape;
  if (x[3] % 8 != 0 || x[3] > SqueezeExcite::kMaxChannels || x[1] * x[2] * x[3] > kMostElements ||
      x[0] > INT32_MAX || chain[1].inputs[1].count() + chain[2].inputs[1].count() > kMostWeights) {
    return {};
  }
  const auto layer = [&](size_t index, size_t first_input) {
    return [=, plan = EpiloguePlan(chain[index]),
            outputs = static_cast<int>(chain[index].outputs[0].shape[3])](const Call& call) {
      const Call own = from_input(call, first_input);
      return SqueezeExcite::Layer{outputs, own.inputs[1], plan.whole(own)};
    };
  };
  const size_t first = chain[0].inputs.size();
  static constexpr Algorithm kAlgorithm{.op = "ConvBias", .name = "squeeze_excite"};
  return {3, &kAlgorithm,
          make_kernel([x, squeeze = layer(1, first),
                       excite = layer(2, first + chain[1].inputs.size())](const Call& call) {
            run(queue_of(call),
                SqueezeExcite{static_cast<int>(x[0]), static_cast<int>(x[1] * x[2]), static_cast<int>(x[3]),
                              squeeze(call), excite(call), call.inputs[0], call.outputs[0]});
          })};
}

}  // namespace graven::dnn::cuda
