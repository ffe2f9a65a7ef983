// Each convolution and pooling is wrapped in transposes to and from NHWC. An operator that meets a transpose
// from NHWC moves in front of it, until that transpose cancels against the next one to NHWC.
#include <algorithm>

#include "base/window.h"
#include "graph/rewriter.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/movement.h"
#include "opr/neighborhood.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/quantization.h"
#include "opr/reduce.h"
#include "opr/sampling.h"
#include "passes/passes.h"
#include "passes/transposes.h"

namespace graven::passes {
namespace {

Axes to_channels_last(size_t rank) {
  Axes axes = all_axes(rank);
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

// Entry i is also where axis i of NCHW lies in NHWC.
Axes to_channels_first(size_t rank) {
  return inverse_permutation(to_channels_last(rank));
}

bool comes_from_channels_last(Var x) {
  const auto* param = x.node->as<opr::Transpose>();
  return param != nullptr && x.rank() >= 3 && param->permutation == to_channels_first(x.rank());
}

// The node in NHWC, with its first `images` inputs transposed. Scalars broadcast in any layout.
Vars in_channels_last(const Node& node, Vars inputs, Param param, size_t images = SIZE_MAX) {
  const size_t rank = node.output().rank();
  for (Var& input : std::span(inputs).first(std::min(images, inputs.size()))) {
    if (input.rank() > 0) input = merged_transpose(opr::with_rank(input, rank), to_channels_last(rank));
  }
  Graph& graph = inputs[0].graph();
  Vars outputs =
      graph.add({node.type, std::move(param), std::move(inputs), node.dims, {}, node.origin}).outputs();
  for (Var& output : outputs) output = opr::transpose(output, to_channels_first(rank));
  return outputs;
}

template <class P, size_t kImages>
Vars change_format(const Node& node, const Vars& inputs) {
  P param = node.param.as<P>();
  if (std::exchange(param.format, Format::NHWC) == Format::NHWC) return {};
  return in_channels_last(node, inputs, std::move(param), kImages);
}

Vars change_quantized_format(const Node& node, const Vars& given) {
  Vars inputs = given;
  auto param = node.param.as<schema::QuantizedParam>();
  Format& format = param.convolution ? param.convolution->format : param.pooling->format;
  if (std::exchange(format, Format::NHWC) == Format::NHWC) return {};
  const bool has_weights = param.convolution != nullptr;
  if (has_weights && inputs.size() > 4)
    inputs[4] = merged_transpose(inputs[4], to_channels_last(inputs[4].rank()));
  return in_channels_last(node, std::move(inputs), std::move(param), 2);
}

bool should_follow(const Node& node, const Vars& inputs) {
  return std::ranges::any_of(inputs, [&](Var input) {
    return comes_from_channels_last(input) && input.rank() == node.output().rank();
  });
}

// The inputs after the first few are not images.
template <size_t kImages = SIZE_MAX>
Vars follow(const Node& node, const Vars& inputs) {
  return should_follow(node, inputs) ? in_channels_last(node, inputs, node.param, kImages) : Vars();
}

template <class P>
Vars follow_with_axis(const Node& node, const Vars& inputs) {
  if (!should_follow(node, inputs)) return {};
  P param = node.param.as<P>();
  const size_t rank = node.output().rank();
  param.axis = to_channels_first(rank)[normalize_axis(param.axis, rank)];
  return in_channels_last(node, inputs, std::move(param));
}

// For an operator with two dims per axis, as two lists.
template <class P>
Vars follow_with_dims(const Node& node, const Vars& inputs) {
  if (!should_follow(node, inputs)) return {};
  const Axes order = to_channels_last(node.output().rank());
  P param = node.param.as<P>();
  if constexpr (requires { param.steps; }) param.steps = permuted(param.steps, order);
  Axes both = order;
  for (int64_t axis : order) both.push_back(std::ssize(order) + axis);
  Node moved = node;
  moved.dims = permuted(node.dims, both);
  return in_channels_last(moved, inputs, std::move(param));
}

Vars follow_reduce(const Node& node, const Vars& inputs) {
  if (!comes_from_channels_last(inputs[0])) return {};
  const auto& param = *node.as<opr::Reduce>();
  const Axes moved = to_channels_first(inputs[0].rank());
  const Var kept = opr::reduce(param.mode, inputs[0].node->inputs[0], permuted(moved, param.axes), true);
  return {opr::reshape(opr::transpose(kept, moved), node.output().shape())};
}

// A reshape that ends a shuffle of the channels: in NHWC, that moves elements only within each pixel.
Vars follow_shuffle(const Node& node, const Vars& inputs) {
  const size_t rank = node.output().rank();
  if (rank < 3) return {};
  const Var pixels = opr::transpose(merged_reshape(inputs[0], node.dims), to_channels_last(rank));
  const StridedView view = StridedView::of_whole(pixels);
  const auto permutation = view.as_permutation();
  if (!permutation || std::ranges::is_sorted(permutation->order)) return {};
  const auto outer = std::ssize(permutation->order) - std::ssize(view.factors_of(rank - 1));
  if (outer == 0 || !std::ranges::equal(std::span(permutation->order).first(outer), all_axes(outer)))
    return {};
  return {
      opr::transpose(as_one_transpose(view.source(), *permutation, pixels.shape()), to_channels_first(rank))};
}

// Such a node is left in NCHW, since its input is quicker to transpose than the larger output.
bool enlarges_for_output(const Rewriter& rewriter, const Node& first) {
  const Node* node = &first;
  for (size_t axis = 0; axis < kMaxRank && node->is<opr::Resize>(); ++axis) {
    if (provably_at_most(product(node->output().shape()), product(node->inputs[0].shape()))) return false;
    const auto readers = rewriter.readers(node->output());
    if (readers.size() != 1) return readers.empty();
    node = readers[0];
  }
  return false;
}

Vars merge_transposes(const Node& node, const Vars& inputs) {
  return {merge_across_reshape(merged_transpose(inputs[0], node.as<opr::Transpose>()->permutation))};
}

struct LayoutRule {
  std::string_view op;
  Vars (*apply)(const Node& node, const Vars& inputs);
};

constexpr LayoutRule kRules[] = {
    {opr::AdaptivePooling::name, change_format<schema::AdaptivePoolingParam, 1>},
    {opr::BatchNorm::name, follow<>},
    {opr::BatchNormBackward::name, follow<5>},
    {opr::Cast::name, follow<>},
    {opr::Concat::name, follow_with_axis<schema::AxisParam>},
    {opr::ConvBias::name, change_format<schema::ConvolutionParam, 4>},
    {opr::Convolution::name, change_format<schema::ConvolutionParam, 2>},
    {opr::ConvolutionBackwardData::name, change_format<schema::ConvolutionParam, 3>},
    {opr::ConvolutionBackwardFilter::name, change_format<schema::ConvolutionParam, 3>},
    {opr::Dequantize::name, follow<>},
    {opr::Elemwise::name, follow<>},
    {opr::FusedElemwise::name, follow<>},
    {opr::LRN::name, follow_with_axis<schema::LRNParam>},
    {opr::Pad::name, follow_with_dims<schema::PadParam>},
    {opr::Pooling::name, change_format<schema::PoolingParam, 1>},
    {opr::PoolingBackward::name, change_format<schema::PoolingParam, 3>},
    {opr::Quantize::name, follow<>},
    {opr::QuantizedAdd::name, follow<>},
    {opr::QuantizedConvBias::name, change_quantized_format},
    {opr::QuantizedPooling::name, change_quantized_format},
    {opr::Reduce::name, follow_reduce},
    {opr::Reshape::name, follow_shuffle},
    {opr::Resize::name, follow_with_axis<schema::ResizeParam>},
    {opr::Slice::name, follow_with_dims<schema::SliceParam>},
    {opr::Softmax::name, follow_with_axis<schema::SoftmaxParam>},
    {opr::Transpose::name, merge_transposes},
};

}  // namespace

GraphPtr nhwc(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (enlarges_for_output(rewriter, node)) return {};
    const auto* rule = std::ranges::find(kRules, node.type->name, &LayoutRule::op);
    return rule == std::end(kRules) ? Vars() : rule->apply(node, inputs);
  });
}

}  // namespace graven::passes
