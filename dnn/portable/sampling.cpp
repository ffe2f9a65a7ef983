#include <algorithm>

#include "dnn/geometry.h"
#include "dnn/portable/recipe.h"

namespace graven::dnn::portable {
namespace {

using schema::Interpolation;

Recipe resize(const Problem& problem) {
  const auto& param = problem.param.as<schema::ResizeParam>();
  const AxisSplit x = split_at(problem.inputs[0].shape, param.axis);
  const int64_t out = problem.dims[0];
  const double shrinkage =
      param.scale > 0 ? 1 / param.scale : static_cast<double>(x.extent) / static_cast<double>(out);
  const double stretch = param.antialias ? std::max(shrinkage, 1.0) : 1;
  const double reach = std::ceil(stretch * (param.interpolation == Interpolation::Cubic ? 2 : 1));
  const int64_t taps = param.interpolation == Interpolation::Nearest ? 1 : 2 * static_cast<int64_t>(reach);
  const int64_t bytes = element_count(Shape{out, taps}) * int64_t{sizeof(ResizeTap)};
  const ResizeTaps table{param.interpolation,
                         param.alignment,
                         param.rounding,
                         param.exclude_outside,
                         x.extent,
                         out,
                         taps,
                         param.scale,
                         stretch,
                         param.cubic_coefficient,
                         param.crop_begin,
                         param.crop_end};
  return {
      {{table, out, 30 * taps}, {Resize{x, out, taps, param.extrapolation}, problem.outputs[0].count(), 30}},
      bytes};
}

Recipe grid_sample(const Problem& problem) {
  const auto& param = problem.param.as<schema::GridSampleParam>();
  const Shape& x = problem.inputs[0].shape;
  const int64_t cells = split_at(problem.outputs[0].shape, 1).inner;
  GridSample functor{param.interpolation,
                     param.border,
                     param.align_corners,
                     static_cast<int>(x.size() - 2),
                     {1, 1, 1},
                     x[1],
                     cells};
  std::reverse_copy(x.begin() + 2, x.end(), functor.extents);
  return {{{functor, x[0] * cells, 60 + 20 * x[1]}}};
}

Recipe roi_align(const Problem& problem) {
  const auto& param = problem.param.as<schema::ROIAlignParam>();
  const Shape& x = problem.inputs[0].shape;
  const ROIAlign functor{param.mode,
                         param.border,
                         param.spatial_scale,
                         param.offset,
                         param.least_extent,
                         x[0],
                         x[1],
                         {x[2], param.pooled_height, param.sample_height},
                         {x[3], param.pooled_width, param.sample_width}};
  return {{{functor, problem.outputs[0].count(), 200}}};
}

Recipe deformable_convolution(const Problem& problem) {
  const WindowGeometry g = convolution_geometry(problem);
  const int64_t groups = problem.inputs[3].shape[1] / g.taps();
  const int64_t samples = element_count(Shape{g.batch, g.out_cells(), g.in_channels, g.taps()});
  return {{{DeformableColumns{g, groups}, problem.inputs[3].count(), 60 + 20 * g.in_channels / groups},
           {DeformableProduct{g}, problem.outputs[0].count(), 4 * g.group_inputs() * g.taps()}},
          samples * int64_t{sizeof(double)}};
}

}  // namespace

Rows sampling_rows() {
  return {{"Resize", resize},
          {"GridSample", grid_sample},
          {"ROIAlign", roi_align},
          {"DeformableConv", deformable_convolution, true}};
}

}  // namespace graven::dnn::portable
