#include "opr/sampling.h"

#include <algorithm>
#include <cmath>

#include "importer/converter.h"
#include "importer/exact_extents.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/regions.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

using schema::Alignment;
using schema::Interpolation;
using schema::Rounding;
using schema::SampleBorder;
using Reals = std::vector<double>;

// An empty tensor stands for an absent one.
Reals reals(NodeContext& node, size_t index) {
  const bool is_given = node.has_input(index) && product(node.input(index).shape()) != 0;
  return is_given ? node.constant(index).to_vector<double>() : Reals();
}

struct Step {
  schema::ResizeParam param;
  Dim extent;
  Dims scale;  // Its numerator and denominator, if it is not a constant.
};

// By one element of a float32 vector, which may come from shapes or from data.
struct Scale {
  Step step_along(int64_t axis, Dim extent, schema::ResizeParam param) const {
    param.axis = axis;
    if (!numerator.is_constant()) return {param, scaled, {numerator, kDenominator}};
    require(value > 0 && value <= 1 << 20, "it has the scale {}", value);
    param.scale = value;
    return {param, scaled_extent(extent, value)};
  }

  static constexpr int64_t kDenominator = int64_t{1} << 40;

  double value = 0;  // If it is a constant.
  Dim numerator, scaled;
};

std::vector<Scale> constant_scales(const Reals& values) {
  std::vector<Scale> scales;
  for (double value : values) scales.push_back({value});
  return scales;
}

// For axes of these extents.
std::vector<Scale> scales_in(NodeContext& node, size_t index, const Dims& extents) {
  if (!node.has_input(index) || product(node.input(index).shape()) == 0 || node.input(index).node->foldable)
    return constant_scales(reals(node, index));
  const int64_t count = std::ssize(extents);
  const Var given = opr::reshape(opr::cast(node.input(index), DType::Float32), {count});
  const Var whole = opr::elemwise(ElemwiseMode::Floor, {given});
  const Var fraction = (given - whole) * static_cast<double>(Scale::kDenominator);
  const Var scaled = opr::dim_values(node.graph(), extents, {count}, DType::Float32) * given;
  const Dims parts = node.extents(opr::cast(opr::concat({whole, fraction, scaled}, 0), DType::Int64));
  std::vector<Scale> scales;
  for (int64_t i = 0; i < count; ++i) {
    const Dim numerator = parts[i] * Scale::kDenominator + parts[count + i];
    const double value = numerator.is_constant() ? numerator.lowest() / Scale::kDenominator : 0;
    scales.push_back({value, numerator, parts[2 * count + i]});
  }
  return scales;
}

// Shrinking starts at the outer axes and enlarging ends there, where whole rows move at once.
Var resize_axes(Var x, std::vector<Step> steps) {
  const auto order = [&](const Step& step) {
    return provably_at_most(step.extent, x.shape()[step.param.axis]) ? step.param.axis - 100
                                                                     : -step.param.axis;
  };
  std::ranges::sort(steps, {}, order);
  const bool rounds =
      !is_float(x.dtype()) && !steps.empty() && steps[0].param.interpolation != Interpolation::Nearest;
  require(!rounds || x.dtype() != DType::Bool, "it cannot interpolate bool");
  Var y = rounds ? opr::cast(x, size_of(x.dtype()) == 1 ? DType::Float32 : DType::Float64) : x;
  for (auto [param, extent, dims] : steps) {
    const bool stays = dims.empty() && extent == x.shape()[param.axis] &&
                       (param.scale == 0 || param.scale == 1) && param.crop_begin == 0 &&
                       param.crop_end == 1 && param.alignment != Alignment::TensorFlowHalfPixel;
    dims.insert(dims.begin(), extent);
    if (!stays) y = apply<opr::Resize>(param, {y}, dims);
  }
  if (!rounds) return y;
  y = opr::elemwise(ElemwiseMode::Round, {y});
  if (x.dtype() == DType::UInt8) y = opr::clip(y, 0.0, 255.0);
  if (x.dtype() == DType::Int8) y = opr::clip(y, -128.0, 127.0);
  return opr::cast(y, x.dtype());
}

Interpolation interpolation(NodeContext& node) {
  using enum Interpolation;
  return node.choice<Interpolation>(
      "mode", {{"nearest", Nearest}, {"linear", Linear}, {"bilinear", Linear}, {"cubic", Cubic}});
}

// Also Resize before opset 11.
Vars upsample(NodeContext& node) {
  const Var x = node.input(0);
  const std::vector<Scale> scales =
      node.has_input(1) ? scales_in(node, 1, x.shape()) : constant_scales(node.required<Reals>("scales"));
  require(scales.size() == x.rank(), "it has {} scales for {}", scales.size(), x.type());
  const Interpolation kind = interpolation(node);
  std::vector<Step> steps;
  for (int64_t axis : all_axes(x.rank())) {
    const Scale& scale = scales[axis];
    const bool is_constant = scale.numerator.is_constant();
    if (!is_constant && kind == Interpolation::Nearest) {
      const Var numerator = opr::dim_values(node.graph(), {scale.numerator - Scale::kDenominator}, {});
      node.target().require_at_run_time(opr::elemwise(ElemwiseMode::LessEqual, {0.0, numerator}),
                                        "before opset 11, a scale below 1 must be known at compile time");
    }
    const Rounding rounding = is_constant && scale.value < 1 ? Rounding::Up : Rounding::Down;
    steps.push_back(
        scale.step_along(axis, x.shape()[axis],
                         {.interpolation = kind, .alignment = Alignment::Asymmetric, .rounding = rounding}));
  }
  return {resize_axes(x, steps)};
}

schema::ResizeParam resize_param(NodeContext& node) {
  using enum Alignment;
  return {.interpolation = interpolation(node),
          .alignment = node.choice<Alignment>("coordinate_transformation_mode",
                                              {{"half_pixel", HalfPixel},
                                               {"half_pixel_symmetric", HalfPixelSymmetric},
                                               {"pytorch_half_pixel", PyTorchHalfPixel},
                                               {"align_corners", Corners},
                                               {"asymmetric", Asymmetric},
                                               {"tf_half_pixel_for_nn", TensorFlowHalfPixel},
                                               {"tf_crop_and_resize", Crop}}),
          .rounding = node.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::HalfDown},
                                                             {"round_prefer_ceil", Rounding::HalfUp},
                                                             {"floor", Rounding::Down},
                                                             {"ceil", Rounding::Up}}),
          .cubic_coefficient = node.real("cubic_coeff_a", -0.75),
          .antialias = node.flag("antialias"),
          .exclude_outside = node.flag("exclude_outside"),
          .extrapolation = node.real("extrapolation_value", 0)};
}

void keep_aspect_ratio(Var x, std::vector<Step>& steps, bool not_larger) {
  const auto extent = [&](const Step& step) {
    return static_cast<double>(x.shape()[step.param.axis].value());
  };
  Reals ratios;
  for (const Step& step : steps)
    ratios.push_back(static_cast<double>(step.extent.value()) / std::max(extent(step), 1.0));
  for (Step& step : steps) {
    step.param.scale = not_larger ? std::ranges::min(ratios) : std::ranges::max(ratios);
    step.extent = std::llround(step.param.scale * extent(step));
  }
}

Vars resize_by_axes(NodeContext& node) {
  if (node.opset() < 11) return upsample(node);
  const Var x = node.input(0);
  const schema::ResizeParam shared = resize_param(node);
  const Axes axes = distinct_axes(node.attribute<Axes>("axes").value_or(all_axes(x.rank())), x.rank());
  const std::vector<Scale> scales = scales_in(node, 2, permuted(x.shape(), axes));
  const int policy =
      node.choice<int>("keep_aspect_ratio_policy", {{"stretch", 0}, {"not_larger", -1}, {"not_smaller", 1}});
  const Dims sizes = !node.has_input(3) ? Dims() : policy == 0 ? node.extents(3) : node.dims(3);
  require(scales.empty() != sizes.empty() && scales.size() + sizes.size() == axes.size(),
          "it needs either scales or sizes, for {} axes", axes.size());
  const Reals crop = shared.alignment == Alignment::Crop ? reals(node, 1) : Reals();
  require(crop.empty() || crop.size() == 2 * axes.size(), "roi has {} entries for {} axes", crop.size(),
          axes.size());

  std::vector<Step> steps;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim from = x.shape()[axes[i]];
    Step& step = steps.emplace_back(sizes.empty() ? scales[i].step_along(axes[i], from, shared)
                                                  : Step{shared, sizes[i]});
    step.param.axis = axes[i];
    if (!crop.empty())
      std::tie(step.param.crop_begin, step.param.crop_end) = std::tie(crop[i], crop[axes.size() + i]);
  }
  if (policy != 0 && scales.empty()) keep_aspect_ratio(x, steps, policy < 0);
  return {resize_axes(x, steps)};
}

// Only a cubic filter overshoots, so that the first axis may leave the range that the result lies in.
Vars resize(NodeContext& node) {
  return interpolation(node) == Interpolation::Cubic ? in_float32<resize_by_axes>(node)
                                                     : resize_by_axes(node);
}

Vars grid_sample(NodeContext& node) {
  using enum Interpolation;
  const schema::GridSampleParam param{
      .interpolation = node.choice<Interpolation>("mode", {{"linear", Linear},
                                                           {"bilinear", Linear},
                                                           {"nearest", Nearest},
                                                           {"cubic", Cubic},
                                                           {"bicubic", Cubic}}),
      .border = node.choice<SampleBorder>("padding_mode", {{"zeros", SampleBorder::Zero},
                                                           {"border", SampleBorder::Clamp},
                                                           {"reflection", SampleBorder::Reflect}}),
      .align_corners = node.flag("align_corners")};
  return {apply<opr::GridSample>(param, node.inputs())};
}

// theta times the homogeneous coordinates of every pixel.
Vars affine_grid(NodeContext& node) {
  const Var theta = node.input(0);
  const Dims size = node.extents(1);
  require(size.size() == 4 || size.size() == 5, "size has {} entries, not 4 or 5", size.size());
  const int64_t axes = std::ssize(size) - 2;
  opr::require_shape(theta.type(), {size[0], axes, axes + 1}, "theta");
  // Each column of theta as a vector for each sample, with room for the spatial axes between.
  Dims vectors(size.size(), 1);
  vectors.front() = size[0];
  vectors.back() = axes;
  const auto column = [&](int64_t index) {
    return opr::reshape(opr::slice_axis(theta, 2, index, 1), vectors);
  };
  const auto number = [&](Dim value) { return opr::dim_values(node.graph(), {value}, {}, theta.dtype()); };
  Var grid = column(axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Dim last = size[2 + axis] - 1;
    const Var centered =
        positions_along(node.graph(), last + 1, 1 + axis, size.size(), theta.dtype()) * 2.0 - number(last);
    grid = grid +
           centered / number(node.flag("align_corners") ? max(last, 1) : last + 1) * column(axes - 1 - axis);
  }
  return {grid};
}

Vars roi_align(NodeContext& node) {
  using enum schema::ROIAlignMode;
  const bool is_half_pixel =
      node.opset() >= 16 && node.choice<bool>("coordinate_transformation_mode",
                                              {{"half_pixel", true}, {"output_half_pixel", false}});
  const int64_t samples = node.integer("sampling_ratio", 0);
  const schema::ROIAlignParam param{
      .mode = node.choice<schema::ROIAlignMode>("mode", {{"avg", Average}, {"max", MaxTerm}}),
      .border = SampleBorder::Clamp,
      .spatial_scale = node.real("spatial_scale", 1),
      .offset = is_half_pixel ? 0.5 : 0,
      .least_extent = is_half_pixel ? -INFINITY : 1,
      .pooled_height = node.integer("output_height", 1),
      .pooled_width = node.integer("output_width", 1),
      .sample_height = samples,
      .sample_width = samples};
  const Var boxes = node.input(1);
  const Var rois = opr::concat({opr::unsqueeze(opr::cast(node.input(2), boxes.dtype()), {1}), boxes}, 1);
  return {apply<opr::ROIAlign>(param, {node.input(0), rois})};
}

Vars max_roi_pool(NodeContext& node) {
  const Shape pooled = node.integers("pooled_shape");
  const Var x = node.input(0), shape = opr::constant(x.graph(), Tensor::of({std::ssize(pooled)}, pooled));
  const schema::ROIPoolingParam param{.mode = schema::ROIPoolingMode::Max,
                                      .scale = node.real("spatial_scale", 1)};
  return {apply<opr::ROIPooling>(param, {x, node.input(1), shape})};
}

}  // namespace

Converters sampling_converters() {
  return {
      {"AffineGrid", in_float32<affine_grid>},  {"GridSample", grid_sample},
      {"MaxRoiPool", in_float32<max_roi_pool>}, {"Resize", resize},
      {"RoiAlign", in_float32<roi_align>},      {"Upsample", upsample},
  };
}

}  // namespace graven::importer
