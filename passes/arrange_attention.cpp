#include <algorithm>

#include "graph/rewriter.h"
#include "opr/attention.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "passes/linear_node.h"
#include "passes/passes.h"
#include "passes/strided_view.h"
#include "passes/transposes.h"

namespace graven::passes {
namespace {

using schema::AttentionLayout;
using Views = std::vector<StridedView>;

Axes other_layout() {
  return {0, 2, 1, 3};
}

// Of q in a tensor (batch, sequence, parts, heads, size).
Dims strides_among(int64_t parts, const Dims& q) {
  return {q[1] * q[2] * q[3] * parts, q[2] * q[3] * parts, q[3], 1};
}

// The one tensor that q, k and v are cut from, if it is laid out as Attention wants it.
Var common_source(const Views& views, const Dims& q) {
  for (int64_t part = 0; part < 3; ++part) {
    if (views[part].source() != views[0].source()) return {};
    if (!views[part].lies_at(q[2] * q[3] * part, strides_among(3, q))) return {};
  }
  return product(views[0].source().shape()) == product(q) * 3 ? views[0].source() : Var();
}

// Whether the reshapes and transposes that end in `operand`, and the node before them, feed nothing else.
bool is_private(const Rewriter& rewriter, Var operand) {
  for (; rewriter.use_count(operand) == 1; operand = operand.node->inputs[0]) {
    if (!operand.node->is<opr::Reshape>() && !operand.node->is<opr::Transpose>()) return true;
  }
  return false;
}

// One MatMul in place of three that project the same rows.
Var merged_projections(Rewriter& rewriter, const Views& views, const Dims& q) {
  const Node& first = *views[0].source().node;
  std::vector<const Node*> projections;
  for (const StridedView& view : views) {
    const Node& node = *view.source().node;
    if (!is_row_wise(node) || node.inputs[0] != first.inputs[0] || node.param != first.param) return {};
    if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [](Var input) { return input.node->foldable; }))
      return {};
    if (node.output().shape().back() != q[2] * q[3] || product(node.output().shape()) != product(q))
      return {};
    if (!view.lies_at(0, strides_among(1, q))) return {};
    projections.push_back(&node);
  }
  const Graph::Scope scope(rewriter.graph(), rewriter.origin_with(projections));
  return side_by_side(*first.as<opr::MatMul>(),
                      {first.inputs, projections[1]->inputs, projections[2]->inputs});
}

// The operands and the result are SequenceFirst.
Var packed_attention(Rewriter& rewriter, const Node& node, Vars inputs) {
  const Dims q = inputs[0].shape();
  if (inputs[1].shape() != q || inputs[2].shape() != q) return {};
  const Views views{StridedView::of(inputs[0]), StridedView::of(inputs[1]), StridedView::of(inputs[2])};
  Var packed = common_source(views, q);
  if (!packed && std::all_of(node.inputs.begin(), node.inputs.begin() + 3,
                             [&](Var x) { return is_private(rewriter, x); })) {
    packed = merged_projections(rewriter, views, q);
  }
  if (!packed) return {};
  inputs.erase(inputs.begin(), inputs.begin() + 2);
  inputs[0] = opr::reshape(packed, {q[0], q[1], 3, q[2], q[3]});
  opr::Attention::Param param = *node.as<opr::Attention>();
  param.layout = AttentionLayout::SequenceFirst;
  return opr::attention(inputs, param);
}

// From k or v, heads first, to the fewer heads that it repeats for groups of queries.
Var before_repeating(Var x) {
  const StridedView view = StridedView::of_whole(x);
  if (!view.source().node->is<opr::Broadcast>() || !view.keeps_order()) return {};
  const Var once = view.source().node->inputs[0];
  const Dims& shape = x.shape();
  if (once.rank() != 5 || view.source().rank() != 5 || !provably_less(0, once.shape()[1])) return {};
  const Dim heads = once.shape()[1];
  const Dim repeats = view.source().shape()[2];
  const bool repeats_heads = once.shape() == Dims{shape[0], heads, 1, shape[2], shape[3]} &&
                             view.source().shape() == Dims{shape[0], heads, repeats, shape[2], shape[3]};
  return repeats_heads ? merged_reshape(once, {shape[0], heads, shape[2], shape[3]}) : Var();
}

void share_heads(Vars& inputs) {
  const Var k = before_repeating(inputs[1]);
  const Var v = before_repeating(inputs[2]);
  if (k && v && k.shape()[1] == v.shape()[1]) std::tie(inputs[1], inputs[2]) = std::tie(k, v);
}

// Whether one fused loop would make it from a transpose, as in a rotary embedding.
bool follows_transpose(Var x, int depth = 6) {
  const Node& node = *x.node;
  if (node.is<opr::Transpose>() || depth == 0) return node.is<opr::Transpose>();
  const auto follows = [&](Var input) { return follows_transpose(input, depth - 1); };
  if (node.is<opr::Concat>()) return std::ranges::all_of(node.inputs, follows);
  if (node.is<opr::Slice>() || node.is<opr::LayerNorm>()) return follows(node.inputs[0]);
  return node.is<opr::Elemwise>() && std::ranges::any_of(node.inputs, [&](Var input) {
           return input.shape() == x.shape() && follows(input);
         });
}

// A transpose that undoes another within a fused loop costs nothing.
int64_t transposes_needed(const Vars& inputs) {
  return std::count_if(inputs.begin(), inputs.begin() + 3, [](Var x) {
    const StridedView view = StridedView::of_whole(x);
    const bool cancels = !view.source().node->is<opr::Slice>() && follows_transpose(view.source());
    return !view.keeps_order() && !cancels;
  });
}

// If k and v are transposes of tensors that have their keys first.
Var attention_over_cache(opr::Attention::Param param, Vars inputs) {
  const bool is_heads_first = param.layout == AttentionLayout::HeadsFirst;
  for (Var& operand : std::span(inputs).subspan(1, 2)) {
    const Var viewed = operand;
    operand = merged_transpose(operand, is_heads_first ? Axes{2, 0, 1, 3} : Axes{1, 0, 2, 3});
    if (!viewed.node->is<opr::Transpose>() || operand != viewed.node->inputs[0]) return {};
  }
  param.keys_first = true;
  param.layout = AttentionLayout::SequenceFirst;
  if (!is_heads_first) return opr::attention(inputs, param);
  inputs[0] = merged_transpose(inputs[0], other_layout());
  return opr::transpose(opr::attention(inputs, param), other_layout());
}

}  // namespace

GraphPtr arrange_attention(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, Vars inputs) -> Replacement {
    if (!node.is<opr::Attention>() || inputs.size() < 3) return {};
    opr::Attention::Param param = *node.as<opr::Attention>();
    if (param.keys_first) return {};
    if (param.layout == AttentionLayout::HeadsFirst) share_heads(inputs);
    if (const Var y = attention_over_cache(param, inputs)) return y;
    if (param.layout == AttentionLayout::SequenceFirst) return packed_attention(rewriter, node, inputs);

    Vars swapped = inputs;
    for (Var& operand : std::span(swapped).first(3)) operand = merged_transpose(operand, other_layout());
    Var y = packed_attention(rewriter, node, swapped);
    // A tie goes to SequenceFirst, since a projection usually follows.
    if (!y && transposes_needed(swapped) <= transposes_needed(inputs)) {
      param.layout = AttentionLayout::SequenceFirst;
      y = opr::attention(swapped, param);
    }
    return y ? opr::transpose(y, other_layout()) : opr::attention(inputs, param);
  });
}

}  // namespace graven::passes
