#include <algorithm>

#include "base/window.h"
#include "graph/rewriter.h"
#include "opr/convolution.h"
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
bool averages_to_fewer_cells(const opr::Pooling::Param& param) {
  return param.mode != schema::PoolingMode::Max && has_no_padding(param) && !param.ceil_mode &&
         !are_all(param.strides, 1);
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

}  // namespace

GraphPtr pool_early(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    const auto* param = node.as<opr::Pooling>();
    if (param == nullptr || !is_float(node.output().dtype()) || !averages_to_fewer_cells(*param)) return {};
    const Node& convolution = *inputs[0].node;
    if (rewriter.use_count(node.inputs[0]) != 1 || !is_pointwise(convolution, param->format)) return {};
    Vars operands = convolution.inputs;
    operands[0] = rewriter.graph().shallow_copy(node, {operands[0]}).output();
    return rewriter.graph().shallow_copy(convolution, std::move(operands)).output();
  });
}

}  // namespace graven::passes
