#include <algorithm>
#include <bit>

#include "base/window.h"
#include "graph/rewriter.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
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

// Whether the node is the same affine map of the channels of each pixel.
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

Var pool_parts(const Node& pooling, const Node& concat) {
  Vars parts;
  for (Var part : concat.inputs) parts.push_back(part.graph().shallow_copy(pooling, {part}).output());
  return concat.graph->shallow_copy(concat, std::move(parts)).output();
}

// The image may hold the lowest float where the convolution's result is far from it, and the sum of a window
// would overflow. So the image is divided by a power of two, which is exact, and the weights make up for it.
Var pool_image(const Node& pooling, const Node& convolution, ConstantSizes& sizes) {
  Graph& graph = *convolution.graph;
  Vars operands = convolution.inputs;
  if (!is_moderate_factor(sizes.of(operands[1]))) return {};
  // float16 is summed in float32.
  if (operands[0].dtype() != DType::Float16) {
    const uint64_t taps = element_count(pooling.as<opr::Pooling>()->window);
    const auto headroom = static_cast<double>(std::bit_ceil(taps));
    operands[0] = operands[0] * (1 / headroom);
    operands[1] = operands[1] * headroom;
  }
  operands[0] = graph.shallow_copy(pooling, {operands[0]}).output();
  return graph.shallow_copy(convolution, std::move(operands)).output();
}

}  // namespace

GraphPtr pool_early(const Graph& graph) {
  ConstantSizes sizes;
  bool has_scaled_weights = false;
  const GraphPtr pooled =
      rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
        const auto* param = node.as<opr::Pooling>();
        if (param == nullptr || !is_float(node.output().dtype()) || are_all(param->strides, 1) ||
            rewriter.use_count(node.inputs[0]) != 1)
          return {};
        const Node& source = *inputs[0].node;
        Var result;
        if (joins_channels(source, param->format)) {
          result = pool_parts(node, source);
        } else if (averages_image_alone(*param) && is_pointwise(source, param->format)) {
          result = pool_image(node, source, sizes);
          has_scaled_weights = true;
        }
        // Parts may name one extent by different symbols.
        return result && result.type() == node.output().type() ? result : Var();
      });
  return has_scaled_weights ? fold_constants(*pooled) : pooled;
}

}  // namespace graven::passes
