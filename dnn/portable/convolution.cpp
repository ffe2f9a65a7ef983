#include "schema/convolution.h"

#include "dnn/geometry.h"
#include "dnn/portable/recipe.h"

namespace graven::dnn::portable {
namespace {

bool is_flipped(const Problem& problem) {
  return problem.param.as<schema::ConvolutionParam>().mode == schema::ConvolutionMode::Convolution;
}

Recipe backward_data(const Problem& problem) {
  const TensorDesc& dx = problem.outputs[0];
  const WindowGeometry g =
      convolution_geometry(problem.param, dx.shape, problem.inputs[0].shape, problem.inputs[1].shape);
  return {{{ConvolutionBackwardData{g, is_flipped(problem)}, dx.count(), 4 * g.taps() * g.group_outputs()}}};
}

Recipe backward_filter(const Problem& problem) {
  const TensorDesc& dw = problem.outputs[0];
  const WindowGeometry g =
      convolution_geometry(problem.param, problem.inputs[0].shape, dw.shape, problem.inputs[1].shape);
  return {{{ConvolutionBackwardFilter{g, is_flipped(problem)}, dw.count(), 40 * g.batch * g.out_cells()}}};
}

}  // namespace

Rows convolution_rows() {
  return {{"ConvolutionBackwardData", backward_data, true},
          {"ConvolutionBackwardFilter", backward_filter, true}};
}

}  // namespace graven::dnn::portable
