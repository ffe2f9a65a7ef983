#include "dnn/cuda/kernels/normalization.h"

#include "dnn/cuda/algorithms.h"
#include "dnn/cuda/stream.h"
#include "dnn/geometry.h"
#include "schema/normalization.h"

namespace graven::dnn::cuda {
namespace {

KernelPtr softmax(const Problem& problem) {
  const auto& param = problem.param.as<schema::SoftmaxParam>();
  const TensorDesc& x = problem.inputs[0];
  return make_kernel(
      [dtype = x.dtype, split = split_at(x.shape, param.axis), log = param.log](const Call& call) {
        run(queue_of(call), Softmax{dtype, split, log, call.inputs[0], call.outputs[0]});
      });
}

KernelPtr layer_norm(const Problem& problem) {
  const auto& param = problem.param.as<schema::LayerNormParam>();
  const int64_t rows = problem.outputs[1].count();
  LayerNorm norm{problem.inputs[0].dtype, rows, problem.inputs[0].count() / rows, param.epsilon, param.rms};
  return make_kernel([norm, is_affine = problem.inputs.size() > 1](const Call& call) mutable {
    norm.x = call.inputs[0];
    if (is_affine) std::tie(norm.gamma, norm.beta) = std::tie(call.inputs[1], call.inputs[2]);
    std::tie(norm.y, norm.mean, norm.scale) = std::tie(call.outputs[0], call.outputs[1], call.outputs[2]);
    run(queue_of(call), norm);
  });
}

KernelPtr batch_norm(const Problem& problem) {
  const auto& param = problem.param.as<schema::BatchNormParam>();
  const TensorDesc& x = problem.inputs[0];
  const TensorDesc& gamma = problem.inputs[1];
  const ReduceGeometry g = statistics_geometry(x.shape, gamma.shape);
  BatchNorm norm{x.dtype,
                 gamma.dtype,
                 g.kept,
                 g.reduced,
                 broadcast_indexer(gamma.shape, x.shape),
                 param.mode == schema::BatchNormMode::Training,
                 param.epsilon,
                 param.momentum};
  const auto bind_and_run = [norm, has_running = problem.inputs.size() == 5](const Call& call) mutable {
    const void* const* in = call.inputs;
    void* const* out = call.outputs;
    std::tie(norm.x, norm.gamma, norm.beta, norm.y) = std::tie(in[0], in[1], in[2], out[0]);
    if (has_running) std::tie(norm.mean, norm.variance) = std::tie(in[3], in[4]);
    if (norm.training && has_running) std::tie(norm.new_mean, norm.new_variance) = std::tie(out[1], out[2]);
    if (norm.training)
      std::tie(norm.batch_mean, norm.batch_scale) =
          std::tie(out[has_running ? 3 : 1], out[has_running ? 4 : 2]);
    norm.workspace = static_cast<double*>(call.workspace);
    run(queue_of(call), norm);
  };
  return make_kernel(bind_and_run, 3 * gamma.count() * int64_t{sizeof(double)});
}

}  // namespace

Algorithms normalization_algorithms() {
  return {
      {"BatchNorm", "lines", batch_norm}, {"LayerNorm", "lines", layer_norm}, {"Softmax", "lines", softmax}};
}

}  // namespace graven::dnn::cuda
