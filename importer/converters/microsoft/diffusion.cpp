// What ONNX Runtime's optimiser makes of the U-Nets and autoencoders of diffusion models. Our own passes
// choose the layout, so images go back to having their channels first.
#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/normalization.h"

namespace graven::importer::microsoft {
namespace {

Var channels_first(Var x) {
  opr::require_rank(x.type(), 4, 4, "an image or a filter");
  return opr::transpose(x, {0, 3, 1, 2});
}

Var channels_last(Var x) {
  return opr::transpose(x, {0, 2, 3, 1});
}

Vars nhwc_conv(NodeContext& node) {
  const Vars inputs{channels_first(node.input(0)), channels_first(node.input(1)), optional_input(node, 2)};
  return {channels_last(node.convert_as("Conv", inputs))};
}

// Of an image with its channels first. The scale and the shift may be float32 beside float16.
Var normalize_groups(NodeContext& node, Var x) {
  const Vars inputs{float16_to_float32(x), float16_to_float32(node.input(1)),
                    float16_to_float32(node.input(2))};
  const Var y = standard_operator(
      node, "GroupNormalization", inputs,
      {{"num_groups", positive_attribute(node, "groups")}, {"epsilon", node.real("epsilon", 1e-5F)}})[0];
  const auto activation = node.required<int64_t>("activation");
  require(activation == 0 || activation == 1, "activation is {}", activation);
  return opr::cast(activation == 1 ? opr::elemwise(ElemwiseMode::Silu, {y}) : y, x.dtype());
}

Vars group_norm(NodeContext& node) {
  if (!node.flag("channels_last", true)) return {normalize_groups(node, node.input(0))};
  return {channels_last(normalize_groups(node, channels_first(node.input(0))))};
}

// The skip is an image, or one pixel for each sample. Also gives the sum.
Vars skip_group_norm(NodeContext& node) {
  refuse_unless(node, "channels_last", 1);
  const Var skip = node.input(3);
  const Var sum =
      plus_input(node.input(0), node, 4) + (skip.rank() == 2 ? opr::unsqueeze(skip, {1, 2}) : skip);
  return {channels_last(normalize_groups(node, channels_first(sum))), sum};
}

Vars bias_add(NodeContext& node) {
  return {node.input(0) + node.input(1) + node.input(2)};
}

// The second half of the last axis gates the first.
Vars bias_split_gelu(NodeContext& node) {
  const Var x = node.input(0) + node.input(1);
  opr::require_rank(x.type(), 3, 3, "the input");
  const Dim half = floor_div(x.shape()[2], 2);
  const Var gate = opr::slice_axis(x, 2, half, x.shape()[2] - half);
  return {opr::slice_axis(x, 2, 0, half) * opr::elemwise(ElemwiseMode::Gelu, {gate})};
}

}  // namespace

Converters diffusion_converters() {
  return {{"com.microsoft.BiasAdd", bias_add},
          {"com.microsoft.BiasSplitGelu", bias_split_gelu},
          {"com.microsoft.GroupNorm", group_norm},
          {"com.microsoft.NhwcConv", nhwc_conv},
          {"com.microsoft.SkipGroupNorm", skip_group_norm}};
}

}  // namespace graven::importer::microsoft
