#include "schema/normalization.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/loops/reduce.h"
#include "dnn/cuda/ops/batch_norm.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/cuda/stream.h"
#include "dnn/geometry.h"

namespace graven::dnn::cuda {
namespace {

// Input 2 has a value per channel in both operators.
Channels channels_of(const Problem& problem, bool is_summed) {
  const TensorDesc& x = problem.inputs[0];
  const TensorDesc& statistic = problem.inputs[2];
  const ReduceGeometry g = statistics_geometry(x.shape, statistic.shape);
  const int64_t parts =
      is_summed ? parts_for(g.kept.count(), g.reduced.count(), device_of(problem).hardware()) : 0;
  return {x.dtype, statistic.dtype, g.kept, g.reduced, broadcast_indexer(statistic.shape, x.shape), parts};
}

KernelPtr batch_norm(const Problem& problem) {
  const auto& param = problem.param.as<schema::BatchNormParam>();
  const bool training = param.mode == schema::BatchNormMode::Training;
  BatchNorm norm{channels_of(problem, training), training, param.epsilon, param.momentum};
  const auto bind_and_run = [norm, has_running = problem.inputs.size() == 5](const Call& call) mutable {
    const void* const* in = call.inputs;
    void* const* out = call.outputs;
    std::tie(norm.x, norm.gamma, norm.beta, norm.y) = std::tie(in[0], in[1], in[2], out[0]);
    if (has_running) std::tie(norm.mean, norm.variance) = std::tie(in[3], in[4]);
    if (norm.training && has_running) std::tie(norm.new_mean, norm.new_variance) = std::tie(out[1], out[2]);
    if (norm.training)
      std::tie(norm.batch_mean, norm.batch_scale) =
          std::tie(out[has_running ? 3 : 1], out[has_running ? 4 : 2]);
    norm.workspace = call.workspace;
    run(queue_of(call), norm);
  };
  return make_kernel(bind_and_run, norm.channels.workspace_bytes());
}

KernelPtr batch_norm_gradient(const Problem& problem) {
  const Channels channels = channels_of(problem, true);
  return make_kernel(
      [channels](const Call& call) {
        const void* const* in = call.inputs;
        void* const* out = call.outputs;
        run(queue_of(call), BatchNormBackward{channels, in[0], in[1], in[2], in[3], in[4], out[0], out[1],
                                              out[2], call.workspace});
      },
      channels.workspace_bytes());
}

}  // namespace

Algorithms normalization_algorithms() {
  return {{"BatchNorm", "lines", batch_norm}, {"BatchNormBackward", "lines", batch_norm_gradient}};
}

}  // namespace graven::dnn::cuda
