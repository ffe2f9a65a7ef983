#include "opr/attention.h"

#include <cmath>

#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;

enum Input { Q, K, V, Mask, PastKey, PastValue, KeyCounts };

// From (batch, sequence, heads * size) to (batch, sequence, heads, size). Rank 4 has its heads already.
Var with_heads(NodeContext& node, Var x, std::string_view attribute) {
  opr::require_rank(x.type(), 3, 4, "an input");
  node.ignore(attribute);
  if (x.rank() == 4) return x;
  const auto heads = node.required<int64_t>(attribute);
  require(heads > 0, "{} is {}", attribute, heads);
  return opr::reshape(x, {x.shape()[0], x.shape()[1], heads, floor_div(x.shape()[2], heads)});
}

Var merge_heads(Var x) {
  return opr::reshape(x, {x.shape()[0], x.shape()[1], x.shape()[2] * x.shape()[3]});
}

Var swap_heads_and_sequence(Var x) {
  return opr::transpose(x, {0, 2, 1, 3});
}

// What is added to the scores, or nothing. `seen_before` is how far the first query sees, if it is causal.
Var bias_of(NodeContext& node, Dim queries, Dim keys, std::optional<Dim> seen_before) {
  Graph& graph = node.graph();
  const Var zero = opr::scalar_like(node.input(Q), 0);
  const Var never = opr::scalar_like(zero, -INFINITY);
  Var bias;
  const auto allow = [&](Var allowed) { bias = opr::where(allowed, bias ? bias : zero, never); };
  if (node.has_input(Mask)) {
    const Var mask = opr::with_rank(node.input(Mask), 1);
    mask.dtype() == DType::Bool ? allow(mask) : void(bias = opr::cast(mask, zero.dtype()));
    // Since opset 24 a mask may stop short of the last keys.
    Dims missing(bias.rank(), 0);
    if (node.opset() >= 24) missing.back() = keys - bias.shape().back();
    bias = opr::pad(bias, Dims(bias.rank(), 0), missing, schema::BorderMode::Constant, never);
  }
  const Var key = opr::iota(graph, keys);
  if (seen_before) {
    const Var query = positions_along(graph, queries, 0, 2) + opr::dim_values(graph, {*seen_before}, {});
    allow(opr::elemwise(LessEqual, {key, query}));
  }
  if (node.has_input(KeyCounts))
    allow(opr::elemwise(Less, {key, opr::unsqueeze(node.input(KeyCounts), {1, 2, 3})}));
  return bias;
}

Var repeat_heads(Var x, Dim heads) {
  const Dims& shape = x.shape();
  const Var repeated = opr::broadcast_to(
      opr::unsqueeze(x, {2}), {shape[0], shape[1], floor_div(heads, shape[1]), shape[2], shape[3]});
  return opr::reshape(repeated, {shape[0], heads, shape[2], shape[3]});
}

// For a node that caps its scores or wants to see them. Gives y and the scores.
Vars step_by_step(NodeContext& node, const Vars& qkv, Var bias, double scale, double cap) {
  const Dim heads = qkv[Q].shape()[1];
  const Var scores = opr::matmul(qkv[Q] * scale, repeat_heads(qkv[K], heads), {.transpose_b = true});
  const Var biased = bias ? scores + bias : scores;
  const Var capped = cap > 0 ? opr::tanh(biased / cap) * cap : biased;
  const Vars stages{scores, biased, capped, opr::softmax(capped)};
  const int64_t shown = node.integer("qk_matmul_output_mode", 0);
  require(shown >= 0 && shown <= 3, "qk_matmul_output_mode is {}", shown);
  return {opr::matmul(stages.back(), repeat_heads(qkv[V], heads)), stages[shown]};
}

Vars attention(NodeContext& node) {
  node.ignore("softmax_precision");  // It is never below float32.
  node.ignore("qk_matmul_output_mode");
  const bool is_flat = node.input(Q).rank() == 3;
  Vars qkv;
  for (Input input : {Q, K, V}) {
    opr::require_rank(node.input(input).type(), node.input(Q).rank(), node.input(Q).rank(), "K or V");
    qkv.push_back(with_heads(node, node.input(input), input == Q ? "q_num_heads" : "kv_num_heads"));
  }
  const double cap = node.real("softcap", 0);
  const bool is_fused = cap <= 0 && !node.wants_output(3);
  const bool has_past = node.has_input(PastKey);
  const bool heads_first = !is_flat || !is_fused || has_past || node.wants_output(1) || node.wants_output(2);
  if (is_flat && heads_first) std::ranges::transform(qkv, qkv.begin(), swap_heads_and_sequence);
  if (has_past)
    qkv = {qkv[Q], opr::concat({node.input(PastKey), qkv[K]}, 2),
           opr::concat({node.input(PastValue), qkv[V]}, 2)};

  const std::optional<double> given_scale = node.attribute<double>("scale");
  const double scale = given_scale ? *given_scale : 1 / std::sqrt(qkv[Q].shape()[3].value());
  const bool is_causal = node.flag("is_causal");
  const bool kernel_masks = is_causal && is_fused && !has_past;
  const Dim past = has_past ? node.input(PastKey).shape()[2] : 0;
  const size_t sequence = heads_first ? 2 : 1;
  const Var bias = bias_of(node, qkv[Q].shape()[sequence], qkv[K].shape()[sequence],
                           is_causal && !kernel_masks ? std::optional(past) : std::nullopt);
  Vars results;
  if (is_fused) {
    using enum schema::AttentionLayout;
    Vars inputs = qkv;
    if (bias) inputs.push_back(bias);
    results = {opr::attention(inputs, {.layout = heads_first ? HeadsFirst : SequenceFirst,
                                       .scale = scale,
                                       .causal = kernel_masks}),
               {}};
  } else {
    results = step_by_step(node, qkv, bias, scale, cap);
  }
  const Var y =
      is_flat ? merge_heads(heads_first ? swap_heads_and_sequence(results[0]) : results[0]) : results[0];
  return {y, qkv[K], qkv[V], results[1]};
}

Vars rotary_embedding(NodeContext& node) {
  const bool is_flat = node.input(0).rank() == 3;
  const Var x = with_heads(node, node.input(0), "num_heads");
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  const Dim rotated = given == 0 ? x.shape()[3] : given;
  const Dim half = floor_div(rotated, 2);
  const auto angles = [&](size_t index) {
    const Var table = node.has_input(3) ? opr::gather(node.input(index), node.input(3)) : node.input(index);
    opr::require_rank(table.type(), 3, 3, "a cache, once indexed by position,");
    return opr::unsqueeze(opr::slice_axis(table, 2, 0, half), {is_flat ? 2 : 1});
  };
  const bool interleaved = node.flag("interleaved");
  const Var a = opr::slice_axis(x, 3, 0, half, interleaved ? 2 : 1);
  const Var b = opr::slice_axis(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  const int64_t pair_axis = interleaved ? 4 : 3;
  const Var real = opr::unsqueeze(a * angles(1) - b * angles(2), {pair_axis});
  const Var imaginary = opr::unsqueeze(a * angles(2) + b * angles(1), {pair_axis});
  Var y = opr::reshape(opr::concat({real, imaginary}, pair_axis),
                       {x.shape()[0], x.shape()[1], x.shape()[2], rotated});
  if (rotated != x.shape()[3])
    y = opr::concat({y, opr::slice_axis(x, 3, rotated, x.shape()[3] - rotated)}, 3);
  return {opr::reshape(y, node.input(0).shape())};
}

}  // namespace

Converters attention_converters() {
  return {{"Attention", attention}, {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace graven::importer
