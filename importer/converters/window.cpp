#include "base/window.h"

#include "importer/converter.h"
#include "opr/convolution.h"
#include "opr/normalization.h"
#include "opr/pooling.h"

namespace graven::importer {
namespace {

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

Vars conv(NodeContext& node) {
  auto param = window_param<schema::ConvolutionParam>(node);
  param.groups = node.integer("group", 1);
  node.ignore("kernel_shape");  // The weight has it.
  const Var x = node.input(0);
  if (!node.has_input(2)) return {opr::convolution(x, node.input(1), param)};
  return {opr::conv_bias({x, node.input(1), opr::per_channel(node.input(2), x.rank())}, param)};
}

Vars pool(NodeContext& node, schema::PoolingMode mode) {
  auto param = window_param<schema::PoolingParam>(node);
  param.mode = mode;
  param.window = node.required<Shape>("kernel_shape");
  param.ceil_mode = node.flag("ceil_mode");
  return {opr::pooling(node.input(0), param)};
}

Vars max_pool(NodeContext& node) {
  node.ignore("storage_order");  // It concerns the indices.
  return pool(node, schema::PoolingMode::Max);
}

Vars average_pool(NodeContext& node) {
  using enum schema::PoolingMode;
  return pool(node, node.flag("count_include_pad") ? Average : AverageExcludePadding);
}

}  // namespace

Converters window_converters() {
  return {{"AveragePool", average_pool}, {"Conv", conv}, {"MaxPool", max_pool}};
}

}  // namespace graven::importer
