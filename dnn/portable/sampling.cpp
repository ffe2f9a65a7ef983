#include <algorithm>
#include <numeric>

#include "dnn/device.h"
#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

using schema::Interpolation;

LaunchList resize(const Problem& problem) {
  const auto& param = problem.param.as<schema::ResizeParam>();
  const AxisSplit x = split_at(problem.inputs[0].shape, param.axis);
  const int64_t out = problem.dims[0];
  const double scale = problem.dims.size() == 1
                           ? param.scale
                           : static_cast<double>(problem.dims[1]) / static_cast<double>(problem.dims[2]);
  const double shrinkage = scale > 0 ? 1 / scale : static_cast<double>(x.extent) / static_cast<double>(out);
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
                         scale,
                         stretch,
                         param.cubic_coefficient,
                         param.crop_begin,
                         param.crop_end};
  return {
      {{table, out, 30 * taps}, {Resize{x, out, taps, param.extrapolation}, problem.outputs[0].count(), 30}},
      bytes};
}

Launch grid_pass(const Problem& problem, GridSample::Phase phase) {
  const auto& param = problem.param.as<schema::GridSampleParam>();
  const Shape& x = problem.inputs[0].shape;
  const int64_t pixels = element_count(std::span(problem.inputs[1].shape).subspan(1, x.size() - 2));
  GridSample functor{phase,
                     param.interpolation,
                     param.border,
                     param.align_corners,
                     static_cast<int>(x.size() - 2),
                     {1, 1, 1},
                     x[1],
                     pixels};
  std::reverse_copy(x.begin() + 2, x.end(), functor.extents);
  if (phase == GridSample::Phase::ToImage) return {functor, x[0] * x[1], 100 * pixels};
  return {functor, x[0] * pixels, 60 + 20 * x[1]};
}

LaunchList grid_sample(const Problem& problem) {
  return {{grid_pass(problem, GridSample::Phase::Forward)}};
}

LaunchList grid_sample_backward(const Problem& problem) {
  using enum GridSample::Phase;
  return {{{Fill{}, problem.outputs[0].count()}, grid_pass(problem, ToImage), grid_pass(problem, ToGrid)}};
}

template <DeformableConv::Phase... kPhases>
LaunchList deformable_convolution(const Problem& problem) {
  using enum DeformableConv::Phase;
  const Shape& x = problem.inputs[0].shape;
  const Shape& w = problem.inputs[1].shape;
  const Shape& mask = problem.inputs[3].shape;
  const WindowGeometry g = convolution_geometry(problem.param, x, w, {x[0], w[0], mask[2], mask[3]});
  const int64_t columns = element_count(Shape{g.batch, g.out_pixels(), g.in_channels, g.taps()});
  LaunchList list{.workspace_bytes = columns * int64_t{sizeof(double)}};
  for (DeformableConv::Phase phase : {kPhases...}) {
    if (phase == ToImage) list.launches.push_back({Fill{}, problem.outputs[0].count()});
    const int64_t items = phase == Multiply || phase == ToFilter ? problem.outputs[0].count()
                          : phase == ToColumns                   ? columns
                          : phase == ToImage                     ? x[0] * x[1]
                                                                 : element_count(mask);
    list.launches.push_back(
        {DeformableConv{{g, mask[1] / g.taps()}, phase}, items, 60 + 20 * columns / (items + 1)});
  }
  return list;
}

// A CPU works out each position once for many channels; a GPU's threads take one channel each.
Launch patches_pass(const Problem& problem, DeformablePatches::Phase phase) {
  using enum DeformablePatches::Phase;
  const Shape& x = problem.inputs[0].shape;
  const Shape& mask = problem.inputs[2].shape;
  const WindowGeometry g = convolution_geometry(problem.param, {x[0], x[3], x[1], x[2]},
                                                {1, 1, problem.dims[0], problem.dims[1]}, mask);
  const Deformation deformation{g, mask[1] / g.taps()};
  const int64_t longest = std::max<int64_t>(1, std::gcd(g.group_inputs(), deformation.group_channels()));
  const int64_t run = phase == ToOffsets           ? longest
                      : !problem.device->is_host() ? 1
                      : phase == Sample            ? longest
                                                   : std::gcd(longest, 32);
  const DeformablePatches functor{deformation, phase, run};
  const int64_t runs = g.batch * g.in_channels / run;
  if (phase == ToOffsets) return {functor, element_count(mask), 100 + 8 * deformation.group_channels()};
  if (phase == ToImage) return {functor, runs, g.out_pixels() * g.taps() * (100 + 8 * run)};
  return {functor, runs * g.out_pixels() * g.taps(), 100 + 8 * run};
}

LaunchList deformable_patches(const Problem& problem) {
  return {{patches_pass(problem, DeformablePatches::Phase::Sample)}};
}

LaunchList deformable_patches_backward(const Problem& problem) {
  using enum DeformablePatches::Phase;
  return {{{Fill{}, problem.outputs[0].count()},
           patches_pass(problem, ToImage),
           patches_pass(problem, ToOffsets)}};
}

}  // namespace

Rows sampling_rows() {
  using enum DeformableConv::Phase;
  return {
      {"DeformableConv", deformable_convolution<Sample, Multiply>, true},
      {"DeformableConvBackwardData", deformable_convolution<ToColumns, ToImage, ToOffsets>, true},
      {"DeformableConvBackwardFilter", deformable_convolution<Sample, ToFilter>, true},
      {"DeformablePatches", deformable_patches},
      {"DeformablePatchesBackward", deformable_patches_backward},
      {"GridSample", grid_sample},
      {"GridSampleBackward", grid_sample_backward},
      {"Resize", resize},
  };
}

}  // namespace graven::dnn::portable
