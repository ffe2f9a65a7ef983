#include "schema/normalization.h"

#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

LaunchList softmax_backward(const Problem& problem) {
  const auto& param = problem.param.as<schema::SoftmaxParam>();
  const AxisSplit y = split_at(problem.inputs[0].shape, param.axis);
  return {{{SoftmaxBackward{y, param.log}, y.lines(), 10 * y.extent}}};
}

LaunchList batch_norm_backward(const Problem& problem) {
  using enum BatchNormBackward::Phase;
  const TensorDesc& x = problem.inputs[0];
  const TensorDesc& gamma = problem.outputs[0];
  const ReduceGeometry g = statistics_geometry(x.shape, gamma.shape);
  const int64_t channels = gamma.count();
  const int64_t count = g.reduced.count();
  const int64_t parts = 1 + static_cast<int64_t>(std::sqrt(count));
  const auto phase = [&](BatchNormBackward::Phase which) {
    return BatchNormBackward{which,    g.kept, g.reduced, broadcast_indexer(gamma.shape, x.shape),
                             channels, count,  parts};
  };
  return {{{phase(Sum), channels * parts, 20 * parts},
           {phase(Total), channels, 2 * parts},
           {phase(Spread), x.count(), 30}},
          2 * channels * parts * int64_t{sizeof(double)}};
}

LaunchList layer_norm_backward(const Problem& problem) {
  const auto& param = problem.param.as<schema::LayerNormParam>();
  const bool is_affine = problem.inputs.size() == 5;
  const int64_t rows = problem.inputs.back().count();
  const int64_t columns = element_count(std::span(problem.inputs[0].shape).last(param.normalized_axes));
  return {{{LayerNormBackward{rows, columns, is_affine, param.rms}, rows + (is_affine ? columns : 0),
            20 * columns}}};
}

}  // namespace

Rows normalization_rows() {
  return {{"SoftmaxBackward", softmax_backward},
          {"BatchNormBackward", batch_norm_backward},
          {"LayerNormBackward", layer_norm_backward}};
}

}  // namespace graven::dnn::portable
