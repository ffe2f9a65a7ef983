#include "schema/neighborhood.h"

#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

template <bool kBackward>
LaunchList lrn(const Problem& problem) {
  const auto& param = problem.param.as<schema::LRNParam>();
  const LRN functor{
      split_at(problem.inputs[0].shape, param.axis), param.n, param.k, param.alpha, param.beta, kBackward};
  return {{{functor, problem.outputs[0].count(), 60}}};
}

WindowGeometry patch_geometry(const Problem& problem, const Shape& image, const Shape& patches) {
  const auto& param = problem.param.as<schema::PatchesParam>();
  return window_geometry(Window(param), Format::NCHW, image, patches, param.window);
}

LaunchList images_to_neibs(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  return {{{Images2Neibs{patch_geometry(problem, problem.inputs[0].shape, y.shape)}, y.count(), 60}}};
}

LaunchList sliding_window_transpose(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  const WindowGeometry g = patch_geometry(problem, y.shape, problem.inputs[0].shape);
  return {{{SlidingWindowTranspose{g}, y.count(), 20 * g.taps()}}};
}

LaunchList mask_propagate(const Problem& problem) {
  const auto image = [](const TensorDesc& mask) { return Shape{1, 1, mask.shape[0], mask.shape[1]}; };
  const WindowGeometry g = patch_geometry(problem, image(problem.inputs[0]), image(problem.outputs[0]));
  return {{{MaskPropagate{g}, g.out_pixels(), 60}}};
}

}  // namespace

Rows neighborhood_rows() {
  return {
      {"Images2Neibs", images_to_neibs},
      {"Images2NeibsBackward", sliding_window_transpose},
      {"LRN", lrn<false>},
      {"LRNBackward", lrn<true>},
      {"MaskPropagate", mask_propagate},
      {"SlidingWindowTranspose", sliding_window_transpose},
      {"SlidingWindowTransposeBackward", images_to_neibs},
  };
}

}  // namespace graven::dnn::portable
