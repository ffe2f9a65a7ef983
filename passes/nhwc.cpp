// Each convolution and pooling is wrapped in transposes to and from NHWC. An operator that meets a transpose
// from NHWC moves in front of it, until that transpose cancels against the next one to NHWC.
#include <algorithm>

#include "base/window.h"
#include "graph/rewriter.h"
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

bool is_fed_from_channels_last(const Node& node, const Vars& inputs) {
  return std::ranges::any_of(inputs, [&](Var input) {
    return comes_from_channels_last(input) && input.rank() == node.output().rank();
  });
}

// The node in NHWC, between transposes, if its traits ask for that.
Vars in_channels_last(const Node& node, Vars inputs) {
  const Traits& traits = node.type->traits;
  if (traits.layout == LayoutTrait::Fixed) return {};
  if (traits.layout == LayoutTrait::Follows && !is_fed_from_channels_last(node, inputs)) return {};
  const size_t rank = node.output().rank();
  Param param = node.param;
  Dims dims = node.dims;
  if (!node.type->to_channels_last(param, dims, to_channels_last(rank))) return {};
  for (size_t index = 0; index < inputs.size(); ++index) {
    // Scalars broadcast in any layout.
    const bool is_image = (index < traits.images || index == traits.residual) && inputs[index].rank() > 0;
    if (is_image)
      inputs[index] = merged_transpose(opr::with_rank(inputs[index], rank), to_channels_last(rank));
  }
  Graph& graph = inputs[0].graph();
  Vars outputs =
      graph.add({node.type, std::move(param), std::move(inputs), std::move(dims), {}, node.origin}).outputs();
  for (Var& output : outputs) output = opr::transpose(output, to_channels_first(rank));
  return outputs;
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

// A reshape that only regroups the pixels, as when a row of tokens becomes an image.
Vars follow_pixels(const Node& node, const Vars& inputs) {
  const Dims& shape = node.output().shape();
  const Var x = inputs[0];
  if (!comes_from_channels_last(x) || shape.size() <= x.rank() || shape.size() > 5 ||
      shape[0] != x.shape()[0] || shape[1] != x.shape()[1])
    return {};
  const Var pixels = merged_reshape(x.node->inputs[0], permuted(shape, to_channels_last(shape.size())));
  return {opr::transpose(pixels, to_channels_first(shape.size()))};
}

Vars follow_reshape(const Node& node, const Vars& inputs) {
  const Vars regrouped = follow_pixels(node, inputs);
  return regrouped.empty() ? follow_shuffle(node, inputs) : regrouped;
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

}  // namespace

GraphPtr nhwc(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (enlarges_for_output(rewriter, node)) return {};
    if (node.is<opr::Reduce>()) return follow_reduce(node, inputs);
    if (node.is<opr::Reshape>()) return follow_reshape(node, inputs);
    if (node.is<opr::Transpose>()) return merge_transposes(node, inputs);
    return in_channels_last(node, inputs);
  });
}

}  // namespace graven::passes
