#include <algorithm>

#include "base/window.h"
#include "graph/rewriter.h"
#include "opr/convolution.h"
#include "opr/layout.h"
#include "opr/pooling.h"
#include "passes/linear_node.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

bool are_all(const Shape& values, int64_t expected) {
  return std::ranges::all_of(values, [&](int64_t value) { return value == expected; });
}

template <class P>
bool has_no_padding(const P& param) {
  return param.pad_mode == schema::PadMode::Explicit && are_all(param.pads_begin, 0) &&
         are_all(param.pads_end, 0);
}

// Padding would take a share of the bias.
bool averages_image_alone(const opr::Pooling::Param& param) {
  return param.mode != schema::PoolingMode::Max && has_no_padding(param) && !param.ceil_mode;
}

// Whether the node is the same affine map of the channels of each cell.
bool is_pointwise(const Node& node, schema::Format format) {
  if (!node.is<opr::Convolution>() && !node.is<opr::ConvBias>()) return false;
  const auto& param = node.param.as<schema::ConvolutionParam>();
  const Dims& filter = node.inputs[1].shape();
  const auto window = std::span(filter).subspan(first_spatial_axis(format), filter.size() - 2);
  return param.format == format && has_no_padding(param) && are_all(param.strides, 1) &&
         std::ranges::all_of(window, [](Dim taps) { return taps == 1; }) &&
         param.activation.kind() == schema::ActivationKind::Identity && node.inputs.size() <= 3 &&
         (node.inputs.size() == 2 ||
          is_per_channel(node.inputs[2], node.output().type(), channel_axes(node)->result));
}

// Each part becomes a node, so there may be only a few.
bool joins_channels(const Node& node, schema::Format format) {
  constexpr size_t kMostParts = 4;
  const auto* param = node.as<opr::Concat>();
  const size_t rank = node.output().rank();
  return param != nullptr && normalize_axis(param->axis, rank) == channel_axis(format, rank) &&
         node.inputs.size() <= kMostParts;
}

}  // namespace

GraphPtr pool_early(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    const auto* param = node.as<opr::Pooling>();
    if (param == nullptr || !is_float(node.output().dtype()) || are_all(param->strides, 1) ||
        rewriter.use_count(node.inputs[0]) != 1)
      return {};
    const Node& source = *inputs[0].node;
    const bool is_concat = joins_channels(source, param->format);
    if (!is_concat && !(averages_image_alone(*param) && is_pointwise(source, param->format))) return {};
    Vars operands = source.inputs;
    for (Var& image : std::span(operands).first(is_concat ? operands.size() : 1))
      image = rewriter.graph().shallow_copy(node, {image}).output();
    const Var result = rewriter.graph().shallow_copy(source, std::move(operands)).output();
    // Parts may name one extent by different symbols.
    return result.type() == node.output().type() ? result : Var();
  });
}

}  // namespace graven::passes
