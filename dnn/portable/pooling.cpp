#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

LaunchList indices(const Problem& problem) {
  const WindowGeometry g = pooling_geometry(problem);
  return {{{PoolingIndices{g}, problem.outputs[0].count(), 60 + 10 * g.taps()}}};
}

LaunchList backward(const Problem& problem) {
  const auto& param = problem.param.as<schema::PoolingParam>();
  const TensorDesc& x = problem.inputs[0];
  const WindowGeometry g =
      window_geometry(Window(param), param.format, x.shape, problem.inputs[1].shape, param.window);
  return {{{PoolingBackward{g, param.mode, false}, x.count(), 60 + 20 * g.taps()}}};
}

LaunchList adaptive_backward(const Problem& problem) {
  const auto& param = problem.param.as<schema::AdaptivePoolingParam>();
  const TensorDesc& x = problem.inputs[0];
  const TensorDesc& y = problem.inputs[2];
  if (y.count() == 0) return {{{Fill{}, x.count()}}};
  const WindowGeometry g =
      window_geometry(Window(schema::PoolingParam{}), param.format, x.shape, y.shape, Shape(x.rank() - 2, 1));
  return {{{PoolingBackward{g, param.mode, true}, x.count(), 200}}};
}

}  // namespace

Rows pooling_rows() {
  return {{"PoolingIndices", indices},
          {"PoolingBackward", backward},
          {"AdaptivePoolingBackward", adaptive_backward}};
}

}  // namespace graven::dnn::portable
