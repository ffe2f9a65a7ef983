#include "opr/sampling.h"

#include <cmath>

#include "opr/backward.h"
#include "opr/convolution.h"

namespace graven::opr {

TensorTypes Resize::infer(const Param& param, const Operands& in) {
  require(in.dims.size() == 1 || in.dims.size() == 3, "it needs an extent, and perhaps the terms of a scale");
  for (Dim term : std::span(in.dims).subspan(1))
    require(!provably_less(term, 1), "its scale is not positive");
  require(is_float(in[0].dtype) || param.interpolation == schema::Interpolation::Nearest,
          "only Nearest takes {}", in[0].dtype);
  require(param.scale == 0 || (param.scale * kMaxElements >= 1 && param.scale <= kMaxElements),
          "it has the scale {}", param.scale);
  require(std::isfinite(param.crop_begin) && std::isfinite(param.crop_end), "its crop is not finite");
  TensorType y = in[0];
  Dim& extent = y.shape[normalize_axis(param.axis, y.rank())];
  require(extent != 0 || may_equal(in.dims[0], 0), "it cannot enlarge an empty axis");
  extent = in.dims[0];
  return {y};
}

TensorTypes GridSample::infer(const Param&, const Operands& in) {
  require_float(in[0], "x");
  require_float(in[1], "the grid");
  require_rank(in[0], 3, 5, "x");
  require_rank(in[1], in[0].rank(), in[0].rank(), "the grid");
  const Dims& x = in[0].shape;
  Dims grid = in[1].shape;
  grid.front() = x[0];
  grid.back() = std::ssize(x) - 2;
  require_shape(in[1], grid, "the grid");
  require(product(std::span(x).subspan(2)) != 0, "x has an empty spatial axis");
  Dims y{x[0], x[1]};
  y.insert(y.end(), grid.begin() + 1, grid.end() - 1);
  return {{in[0].dtype, y}};
}

TensorTypes ROIAlign::infer(const Param& param, const Operands& in) {
  constexpr int64_t kMostSamples = 1 << 14;
  require_same_dtype(in);
  require_float(in[0], "x");
  require_rank(in[0], 4, 4, "x");
  require_rank(in[1], 2, 2, "rois");
  require_shape(in[1], {in[1].shape[0], 5}, "rois");
  require(in[0].shape[2] != 0 && in[0].shape[3] != 0, "x has an empty spatial axis");
  require(param.border != schema::SampleBorder::Reflect, "its border is Zero or Clamp");
  for (int64_t samples : {param.sample_height, param.sample_width})
    require(samples >= 0 && samples <= kMostSamples, "it cannot take {} samples per bin", samples);
  const Dims y{in[1].shape[0], in[0].shape[1], param.pooled_height, param.pooled_width};
  if (param.mode != schema::ROIAlignMode::Max) return {{in[0].dtype, y}};
  return {{in[0].dtype, y}, {DType::Int32, y}};
}

TensorTypes DeformableConv::infer(const Param& param, const Operands& in) {
  require_rank(in[0], 4, 4, "x");
  require(param.format == Format::NCHW && param.mode == schema::ConvolutionMode::CrossCorrelation,
          "it takes NCHW and cross-correlation only");
  const Dims y = Convolution::infer(param, in)[0].shape;
  require_rank(in[2], 4, 4, "offset");
  const Dim taps = in[1].shape[2] * in[1].shape[3];
  const Dim groups = floor_div(in[2].shape[1], 2 * taps);
  const Dim channels = in[0].shape[1];
  require(groups != 0 && may_equal(floor_div(channels, groups) * groups, channels),
          "the {} groups of offset do not divide {} channels", groups, channels);
  require_shape(in[2], {y[0], 2 * groups * taps, y[2], y[3]}, "offset");
  require_shape(in[3], {y[0], groups * taps, y[2], y[3]}, "mask");
  return {{in[0].dtype, y}};
}

TensorTypes DeformablePatches::infer(const Param& param, const Operands& in) {
  require(in.dims.size() == 2, "it needs the two extents of its window");
  require_rank(in[0], 4, 4, "x");
  require(param.groups >= 1, "it has {} groups", param.groups);
  const Dims& x = in[0].shape;
  const TensorType image{in[0].dtype, {x[0], x[3], x[1], x[2]}};
  const TensorType w{in[0].dtype, {param.groups, floor_div(x[3], param.groups), in.dims[0], in.dims[1]}};
  const Dims y = DeformableConv::infer(param, {.types = {image, w, in[1], in[2]}})[0].shape;
  return {{in[0].dtype, {y[0], y[2], y[3], in.dims[0] * in.dims[1] * x[3]}}};
}

TensorTypes DeformablePatchesBackward::infer(const Param& param, const Operands& in) {
  require_type(in[3], DeformablePatches::infer(param, in)[0], "dy");
  return {in[0], in[1], in[2]};
}

TensorTypes GridSampleBackward::infer(const Param& param, const Operands& in) {
  const TensorTypes forward = forward_types<GridSample>(param, in, {0, 1});
  require_type(in[2], forward[0], "dy");
  return {in[0], in[1]};
}

TensorTypes DeformableConvBackwardData::infer(const Param& param, const Operands& in) {
  const TensorTypes forward = forward_types<DeformableConv>(param, in, {0, 1, 2, 3});
  require_type(in[4], forward[0], "dy");
  return {in[0], in[2], in[3]};
}

TensorTypes DeformableConvBackwardFilter::infer(const Param& param, const Operands& in) {
  const TensorTypes forward = forward_types<DeformableConv>(param, in, {0, 1, 2, 3});
  require_type(in[4], forward[0], "dy");
  return {in[1]};
}

}  // namespace graven::opr
