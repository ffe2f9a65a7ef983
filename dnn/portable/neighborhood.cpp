#include "schema/neighborhood.h"

#include "dnn/geometry.h"
#include "dnn/portable/recipe.h"

namespace graven::dnn::portable {
namespace {

Recipe lrn(const Problem& problem) {
  const auto& param = problem.param.as<schema::LRNParam>();
  const LRN functor{split_at(problem.inputs[0].shape, param.axis), param.n, param.k, param.alpha, param.beta};
  return {{{functor, problem.outputs[0].count(), 60}}};
}

WindowGeometry patch_geometry(const Problem& problem, const Shape& image, const Shape& patches) {
  const auto& param = problem.param.as<schema::PatchesParam>();
  return window_geometry(Window(param), Format::NCHW, image, patches, param.window);
}

Recipe images_to_neibs(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  return {{{Images2Neibs{patch_geometry(problem, problem.inputs[0].shape, y.shape)}, y.count(), 60}}};
}

Recipe sliding_window_transpose(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  const WindowGeometry g = patch_geometry(problem, y.shape, problem.inputs[0].shape);
  return {{{SlidingWindowTranspose{g}, y.count(), 20 * g.taps()}}};
}

Recipe pooling_indices(const Problem& problem) {
  const WindowGeometry g = pooling_geometry(problem);
  return {{{PoolingIndices{g}, problem.outputs[0].count(), 60 + 10 * g.taps()}}};
}

}  // namespace

Rows neighborhood_rows() {
  return {{"LRN", lrn},
          {"Images2Neibs", images_to_neibs},
          {"SlidingWindowTranspose", sliding_window_transpose},
          {"PoolingIndices", pooling_indices}};
}

}  // namespace graven::dnn::portable
