#include "base/window.h"

#include "importer/converters/linear.h"
#include "opr/checks.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/neighborhood.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/sampling.h"

namespace graven::importer {
namespace {

using schema::PoolingMode;

template <class P>
P window_param(NodeContext& node) {
  P param;
  param.strides = node.integers("strides");
  param.dilations = node.integers("dilations");
  const Shape pads = node.integers("pads");
  const std::string mode = node.text("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
    param.pad_mode = mode == "SAME_UPPER" ? PadMode::SameUpper : PadMode::SameLower;
  } else if (mode != "VALID") {
    require(mode == "NOTSET" || mode.empty(), "auto_pad '{}' is unknown", mode);
    param.pads_begin.assign(pads.begin(), pads.begin() + std::ssize(pads) / 2);
    param.pads_end.assign(pads.begin() + std::ssize(pads) / 2, pads.end());
  }
  return param;
}

Var with_bias(NodeContext& node, size_t index, Var y) {
  return node.has_input(index) ? y + opr::per_channel(node.input(index), y.rank()) : y;
}

Vars conv(NodeContext& node) {
  const schema::ConvolutionParam param = convolution_param(node);
  const Var x = node.input(0);
  if (!node.has_input(2)) return {opr::convolution(x, node.input(1), param)};
  return {opr::conv_bias({x, node.input(1), opr::per_channel(node.input(2), x.rank())}, param)};
}

// Padding cuts pixels off the result. Where it is negative, the result grows by pixels that no tap reaches.
Vars conv_transpose(NodeContext& node) {
  const schema::ConvolutionParam given = convolution_param(node);
  const Var x = node.input(0);
  const Var w = node.input(1);
  opr::require_rank(x.type(), 3, 5, "the input");
  opr::require_rank(w.type(), x.rank(), x.rank(), "the weight");
  const size_t axes = x.rank() - 2;
  const Window window(given);
  window.check(axes);
  const Shape extra = node.attribute<Shape>("output_padding").value_or(Shape(axes, 0));
  const Shape wanted = node.integers("output_shape");
  require(extra.size() == axes && (wanted.empty() || wanted.size() >= axes),
          "output_padding or output_shape lacks an axis");

  schema::ConvolutionParam param{
      .strides = given.strides, .dilations = given.dilations, .groups = given.groups};
  Dims grow_after(2, 0);
  for (size_t axis = 0; axis < axes; ++axis) {
    Dim before = window.pad_begin(axis);
    Dim after = window.pad_end(axis);
    if (!wanted.empty() || window.pad_mode != PadMode::Explicit) {
      const Dim extent = x.shape()[2 + axis];
      const Dim full =
          (extent - 1) * window.stride(axis) + (w.shape()[2 + axis] - 1) * window.dilation(axis) + 1;
      const Dim total = full + extra[axis] -
                        (wanted.empty() ? extent * window.stride(axis) : wanted[wanted.size() - axes + axis]);
      before = floor_div(max(total, 0) + (window.pad_mode == PadMode::SameUpper ? 0 : 1), 2);
      after = total - before;
    }
    after = after - extra[axis];
    param.pads_begin.push_back(before.value());
    param.pads_end.push_back(max(after, 0).value());
    grow_after.push_back(max(-after, 0));
  }
  const Var y = opr::convolution_backward_data(w, x, {}, param);
  return {with_bias(node, 2, opr::pad(y, Dims(x.rank(), 0), grow_after))};
}

Vars deform_conv(NodeContext& node) {
  const Var offset = node.input(2);
  opr::require_rank(offset.type(), 4, 4, "offset");
  node.ignore("offset_group");  // The offset has it.
  Dims halved = offset.shape();
  halved[1] = floor_div(halved[1], 2);
  const Var mask = node.has_input(4) ? node.input(4) : opr::broadcast_to(opr::scalar_like(offset, 1), halved);
  return {with_bias(
      node, 3,
      apply<opr::DeformableConv>(convolution_param(node), {node.input(0), node.input(1), offset, mask}))};
}

schema::PoolingParam pooling_param(NodeContext& node, PoolingMode mode) {
  auto param = window_param<schema::PoolingParam>(node);
  param.mode = mode;
  param.window = node.required<Shape>("kernel_shape");
  param.ceil_mode = node.flag("ceil_mode");
  return param;
}

// For each element, its position if the spatial axes were stored in reverse.
Var column_major_positions(Var x) {
  Axes reversed = all_axes(x.rank());
  std::reverse(reversed.begin() + 2, reversed.end());
  const Var stored = opr::reshape(opr::iota(x.graph(), product(x.shape())), permuted(x.shape(), reversed));
  return opr::reshape(opr::transpose(stored, reversed), {-1});
}

Vars max_pool(NodeContext& node) {
  const schema::PoolingParam param = pooling_param(node, PoolingMode::Max);
  const bool is_column_major = node.flag("storage_order");
  const Var x = node.input(0);
  const Var y = opr::pooling(x, param);
  if (!node.wants_output(1)) return {y};
  const Var indices = apply<opr::PoolingIndices>(param, {x});
  return {y, is_column_major ? opr::gather(column_major_positions(x), indices) : indices};
}

Vars average_pool(NodeContext& node) {
  const PoolingMode mode =
      node.flag("count_include_pad") ? PoolingMode::Average : PoolingMode::AverageExcludePadding;
  return {opr::pooling(node.input(0), pooling_param(node, mode))};
}

// A sum is a mean times the window's area, once every window lies wholly within the padding.
Vars lp_pool(NodeContext& node) {
  schema::PoolingParam param = pooling_param(node, PoolingMode::Average);
  const auto p = static_cast<double>(node.integer("p", 2));
  const Var powers =
      opr::elemwise(ElemwiseMode::Power, {opr::elemwise(ElemwiseMode::Abs, {node.input(0)}), p});
  Var mean = opr::pooling(powers, param);
  if (param.ceil_mode && param.pad_mode == PadMode::Explicit) {
    param.pads_end.resize(param.window.size());
    for (size_t axis = 0; axis < param.strides.size(); ++axis)
      param.pads_end[axis] += param.strides[axis] - 1;
    param.ceil_mode = false;
    mean = opr::slice(opr::pooling(powers, param), Dims(mean.rank(), 0), mean.shape(), Shape(mean.rank(), 1));
  }
  return {
      opr::elemwise(ElemwiseMode::Power, {mean * static_cast<double>(element_count(param.window)), 1 / p})};
}

Vars max_unpool(NodeContext& node) {
  const schema::PoolingParam param = pooling_param(node, PoolingMode::Max);
  const Var x = node.input(0);
  opr::require_rank(x.type(), param.window.size() + 2, param.window.size() + 2, "the input");
  const Window window(param);
  window.check(param.window.size());
  Dims shape = x.shape();
  for (size_t axis = 0; axis < param.window.size(); ++axis) {
    shape[2 + axis] = (shape[2 + axis] - 1) * window.stride(axis) + param.window[axis] -
                      window.pad_begin(axis) - window.pad_end(axis);
  }
  if (node.has_input(2)) shape = node.extents(2);
  require(shape.size() == x.rank(), "output_shape has {} entries for {}", shape.size(), x.type());
  opr::require_shape(node.input(1).type(), x.shape(), "the tensor of indices");
  const Var zeros = opr::broadcast_to(opr::scalar_like(x, 0), {product(shape)});
  const Var y =
      apply<opr::ScatterElements>({}, {zeros, opr::reshape(node.input(1), {-1}), opr::reshape(x, {-1})});
  return {opr::reshape(y, shape)};
}

Vars col2im(NodeContext& node) {
  auto param = window_param<schema::PatchesParam>(node);
  param.window = node.constant(2).to_vector<int64_t>();
  const Var x = node.input(0);
  const Dims image = node.extents(1);
  opr::require_rank(x.type(), 3, 3, "the input");
  require(image.size() == param.window.size(), "image_shape and block_shape differ in length");
  const Window window(param);
  window.check(image.size());
  const Dim taps = element_count(param.window);
  Dims shape{x.shape()[0], floor_div(x.shape()[1], taps)};
  shape.insert(shape.end(), param.window.begin(), param.window.end());
  Dims positions;
  for (size_t axis = 0; axis < image.size(); ++axis)
    positions.push_back(opr::window_positions(window, axis, image[axis], param.window[axis]));
  opr::require_shape(x.type(), {shape[0], shape[1] * taps, product(positions)}, "the input");
  shape.insert(shape.end(), positions.begin(), positions.end());
  Axes taps_last = all_axes(shape.size());
  std::rotate(taps_last.begin() + 2, taps_last.end() - std::ssize(image), taps_last.end());
  return {
      apply<opr::SlidingWindowTranspose>(param, {opr::transpose(opr::reshape(x, shape), taps_last)}, image)};
}

}  // namespace

schema::ConvolutionParam convolution_param(NodeContext& node) {
  auto param = window_param<schema::ConvolutionParam>(node);
  param.groups = node.integer("group", 1);
  node.ignore("kernel_shape");  // The weight has it.
  return param;
}

Converters window_converters() {
  return {
      {"AveragePool", average_pool},
      {"Col2Im", col2im},
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
      {"DeformConv", in_float32<deform_conv>},
      {"LpPool", in_float32<lp_pool>},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace graven::importer
