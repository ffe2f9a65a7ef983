#pragma once

#include <optional>

#include "base/elemwise_modes.h"
#include "graph/rewriter.h"
#include "passes/constant_sizes.h"
#include "schema/activation.h"
#include "schema/matmul.h"

namespace graven::passes {

// If the mode is an activation and its further operands are single constants.
std::optional<schema::Activation> as_activation(ElemwiseMode mode, const Vars& inputs);

// Where the output channels of a convolution or MatMul lie.
struct ChannelAxes {
  size_t result, weight;
};
std::optional<ChannelAxes> channel_axes(const Node& node);
// Whether `term` is one value, or one per channel.
bool is_per_channel(Var term, const TensorType& result, size_t channel_axis);

// Whether the node is a MatMul that does the same to each row of its first input, whatever their arrangement.
bool is_row_wise(const Node& node);
// A copy of such a node on other rows.
Var on_rows(const Node& matmul, Var rows);
// One MatMul with this param, whose columns are those of several. Each is given by its inputs, and all have
// the same rows.
Var side_by_side(const schema::MatMulParam& param, const std::vector<Vars>& projections);

// A copy of a convolution or MatMul without an activation, into which the node after it can be moved.
class LinearNode {
 public:
  // The node that makes input `index` of `consumer`, if it is of this kind and has no other reader. A
  // reshape of a MatMul's rows moves in front of it.
  static std::optional<LinearNode> feeding(const Rewriter& rewriter, const Node& consumer, size_t index);

  const TensorType& result() const { return result_; }
  bool has_residual() const { return spec_.inputs.size() > 3; }
  Var weight() const { return spec_.inputs[1]; }
  bool is_per_channel(Var term) const { return passes::is_per_channel(term, result_, channel_axis_); }

  // These return false, and change nothing, if the node cannot take the term. The first two take a constant
  // that is per channel.
  bool scale(Var factor, ConstantSizes& sizes);
  bool add_bias(Var term, ConstantSizes& sizes);
  bool add_residual(Var term);
  void set_activation(const schema::Activation& activation);

  Var build(Rewriter& rewriter) { return rewriter.fuse(std::move(spec_)); }

 private:
  LinearNode(const Node& node, size_t channel_axis, size_t weight_axis);
  Var zero_bias() const;
  bool has_small_bias(ConstantSizes& sizes) const;

  NodeSpec spec_;
  TensorType result_;
  size_t channel_axis_;  // Of the result.
  size_t weight_axis_;   // The same channels in the weight.
};

}  // namespace graven::passes
