// Each convolution and pooling is wrapped in transposes to and from NHWC. An operator that meets a transpose
// from NHWC moves in front of it, until that transpose cancels against the next one to NHWC.
#include <algorithm>

#include "base/window.h"
#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "opr/sampling.h"
#include "passes/passes.h"
#include "passes/transposes.h"

namespace graven::passes {
namespace {

// The channels are one axis, or two where a network has split them into branches.
Axes to_channels_last(size_t rank, int channel_rank = 1) {
  Axes axes = all_axes(rank);
  std::rotate(axes.begin() + 1, axes.begin() + 1 + channel_rank, axes.end());
  return axes;
}

// Entry i is also where axis i of NCHW lies in NHWC.
Axes to_channels_first(size_t rank, int channel_rank = 1) {
  return inverse_permutation(to_channels_last(rank, channel_rank));
}

// How many axes of channels x has, if it is a transpose from NHWC. Otherwise 0.
int channel_rank_of(Var x) {
  const auto* param = x.node->as<opr::Transpose>();
  if (param == nullptr || x.rank() < 3) return 0;
  if (param->permutation == to_channels_first(x.rank())) return 1;
  return x.rank() == 5 && param->permutation == to_channels_first(x.rank(), 2) ? 2 : 0;
}

bool comes_from_channels_last(Var x) {
  return channel_rank_of(x) == 1;
}

// The result of a MatMul, perhaps scaled or activated.
bool is_product(Var x) {
  const auto is_computed = [](Var input) { return !input.node->foldable; };
  while (x.node->is<opr::Elemwise>() && std::ranges::count_if(x.node->inputs, is_computed) == 1)
    x = *std::ranges::find_if(x.node->inputs, is_computed);
  return x.node->is<opr::MatMul>();
}

// A transposed product only looks like a 1-D image, as where an MLP mixes tokens. To follow it, the other
// operand would need a transpose too.
bool returns_to_tokens(Var x, const Vars& operands) {
  return x.rank() == 3 && is_product(x.node->inputs[0]) && std::ranges::any_of(operands, [&](Var other) {
           return other.shape() == x.shape() && !other.node->foldable && !comes_from_channels_last(other);
         });
}

// The channel rank of the first input that has one, and the rank of the result. Branches do not lead a larger
// operand, which may be no image at all.
int channel_rank_fed_to(const Node& node, const Vars& inputs) {
  for (const Var input : inputs) {
    const int channel_rank = input.rank() == node.output().rank() ? channel_rank_of(input) : 0;
    const bool is_repeated = node.is<opr::Elemwise>() && input.shape() != node.output().shape();
    if (channel_rank == 1 ? !returns_to_tokens(input, inputs) : channel_rank == 2 && !is_repeated)
      return channel_rank;
  }
  return 0;
}

// The node in NHWC, between transposes, if its traits ask for that.
Vars in_channels_last(const Node& node, Vars inputs) {
  const Traits& traits = node.type->traits;
  if (traits.layout == LayoutTrait::Fixed) return {};
  const int channel_rank = traits.layout == LayoutTrait::Follows ? channel_rank_fed_to(node, inputs) : 1;
  if (channel_rank == 0) return {};
  const size_t rank = node.output().rank();
  const Axes order = to_channels_last(rank, channel_rank);
  Param param = node.param;
  Dims dims = node.dims;
  if (!node.type->to_channels_last(param, dims, order)) return {};
  for (size_t index = 0; index < inputs.size(); ++index) {
    // Scalars broadcast in any layout.
    const bool is_image = (index < traits.images || index == traits.residual) && inputs[index].rank() > 0;
    if (is_image) inputs[index] = merged_transpose(opr::with_rank(inputs[index], rank), order);
  }
  Graph& graph = inputs[0].graph();
  Vars outputs =
      graph.add({node.type, std::move(param), std::move(inputs), std::move(dims), {}, node.origin}).outputs();
  for (Var& output : outputs) output = opr::transpose(output, inverse_permutation(order));
  return outputs;
}

// A reshape of x that splits the channels of an image in two axes, or joins those again.
Var regroup_channels(Var x, const Dims& shape) {
  const int before = channel_rank_of(x);
  const bool regroups =
      (before == 1 && x.rank() == 4 && shape.size() == 5) || (before == 2 && shape.size() == 4);
  if (!regroups || shape[0] != x.shape()[0] ||
      !std::ranges::equal(std::span(shape).last(2), std::span(x.shape()).last(2)))
    return {};
  const int after = before == 1 ? 2 : 1;
  const Var pixels =
      merged_reshape(x.node->inputs[0], permuted(shape, to_channels_last(shape.size(), after)));
  return opr::transpose(pixels, to_channels_first(shape.size(), after));
}

Vars follow_reduce(const Node& node, const Vars& inputs) {
  if (channel_rank_of(inputs[0]) == 0) return {};
  const auto& param = *node.as<opr::Reduce>();
  const Axes& moved = inputs[0].node->as<opr::Transpose>()->permutation;
  const Var kept = opr::transpose(
      opr::reduce(param.mode, inputs[0].node->inputs[0], permuted(moved, param.axes), true), moved);
  const Var joined = regroup_channels(kept, node.output().shape());
  return {joined ? joined : opr::reshape(kept, node.output().shape())};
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

// A node that ends an InstanceNorm or a GroupNorm. That is stated in NCHW, but a fused loop takes in the
// transposes on both its sides.
Vars follow_norm(const Node& node, const Vars& inputs) {
  constexpr int kMostSteps = 4;
  bool normalizes = node.is<opr::LayerNorm>();
  Var x = inputs[0];
  for (int step = 0; step < kMostSteps && (x.node->is<opr::LayerNorm>() || x.node->is<opr::Reshape>() ||
                                           x.node->is<opr::Elemwise>());
       ++step) {
    normalizes |= x.node->is<opr::LayerNorm>();
    x = x.node->inputs[0];
  }
  if (!normalizes || !comes_from_channels_last(x) || x.shape() != node.output().shape()) return {};
  Vars outputs = x.graph().shallow_copy(node, inputs).outputs();
  outputs[0] =
      opr::transpose(opr::transpose(outputs[0], to_channels_last(x.rank())), to_channels_first(x.rank()));
  return outputs;
}

Vars follow_reshape(const Node& node, const Vars& inputs) {
  if (const Var regrouped = regroup_channels(inputs[0], node.dims)) return {regrouped};
  for (const auto follow : {follow_pixels, follow_norm, follow_shuffle}) {
    if (Vars outputs = follow(node, inputs); !outputs.empty()) return outputs;
  }
  return {};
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
    if (node.is<opr::LayerNorm>()) return follow_norm(node, inputs);
    if (node.is<opr::Transpose>()) return merge_transposes(node, inputs);
    return in_channels_last(node, inputs);
  });
}

}  // namespace graven::passes
