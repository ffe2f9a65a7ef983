#include "opr/attention.h"

#include <cmath>

#include "importer/converter.h"
#include "importer/converters/attention_steps.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"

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
  return split_heads(x, heads);
}

// Query i lies at the position of key i + this.
Var first_query_position(NodeContext& node, Dim queries) {
  const auto number = [&](Dim value) { return opr::dim_values(node.graph(), {value}, {}); };
  if (node.has_input(PastKey)) return number(node.input(PastKey).shape()[2]);
  if (node.has_input(KeyCounts)) return opr::unsqueeze(node.input(KeyCounts), {1, 2, 3}) - number(queries);
  return number(0);
}

// How far a query sees to one side, if there is a limit.
std::optional<double> window_size(NodeContext& node, std::string_view attribute) {
  const int64_t size = node.integer(attribute, -1);
  require(size >= -1, "{} is {}", attribute, size);
  return size == -1 || size > kMaxElements ? std::nullopt : std::optional(static_cast<double>(size));
}

// The mask as a term of the scores. Since opset 24 it may stop short of the last keys.
Var mask_as_bias(NodeContext& node, Dim keys) {
  const Var never = opr::scalar_like(node.input(Q), -INFINITY);
  const Var mask = opr::with_rank(node.input(Mask), 1);
  const Var bias =
      mask.dtype() == DType::Bool ? opr::where(mask, 0.0, never) : opr::cast(mask, never.dtype());
  Dims missing(bias.rank(), 0);
  if (node.opset() >= 24) missing.back() = keys - bias.shape().back();
  return opr::pad(bias, Dims(bias.rank(), 0), missing, schema::BorderMode::Constant, never);
}

// What is added to the scores, or nothing. It is -inf for each key that a query must not see.
Var bias_of(NodeContext& node, Dim queries, Dim keys, bool is_causal) {
  const Var zero = opr::scalar_like(node.input(Q), 0);
  Var bias = node.has_input(Mask) ? mask_as_bias(node, keys) : Var();
  const auto allow = [&](ElemwiseMode comparison, Var a, Var b) {
    bias = opr::where(opr::elemwise(comparison, {a, b}), bias ? bias : zero, -INFINITY);
  };
  const Var key = opr::iota(node.graph(), keys);
  const Var query = positions_along(node.graph(), queries, 0, 2) + first_query_position(node, queries);
  if (node.has_input(KeyCounts)) allow(Less, key, opr::unsqueeze(node.input(KeyCounts), {1, 2, 3}));
  if (is_causal) allow(LessEqual, key, query);
  if (const auto left = window_size(node, "left_window_size")) allow(LessEqual, query - *left, key);
  if (const auto right = window_size(node, "right_window_size")) allow(LessEqual, key, query + *right);
  return bias;
}

// For a node that caps its scores or wants to see them. Gives y and the scores.
Vars step_by_step(NodeContext& node, const Vars& qkv, Var bias, double scale, double cap) {
  const int64_t shown = node.integer("qk_matmul_output_mode", Scaled);
  require(shown >= Scaled && shown <= Weights, "qk_matmul_output_mode is {}", shown);
  const Vars stages = score_stages(qkv[Q], qkv[K], bias, scale, cap);
  return {attend_by_scores(stages[Biased], qkv[V]), opr::cast(stages[shown], qkv[Q].dtype())};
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
  const bool is_fused = cap == 0 && !node.wants_output(3);
  const bool has_past = node.has_input(PastKey);
  require(has_past == node.has_input(PastValue), "past_key and past_value must be given together");
  const bool heads_first = !is_flat || !is_fused || has_past || node.wants_output(1) || node.wants_output(2);
  if (is_flat && heads_first) std::ranges::transform(qkv, qkv.begin(), swap_heads_and_sequence);
  if (has_past)
    qkv = {qkv[Q], opr::concat({node.input(PastKey), qkv[K]}, 2),
           opr::concat({node.input(PastValue), qkv[V]}, 2)};

  const std::optional<double> given_scale = node.attribute<double>("scale");
  const double scale = given_scale ? *given_scale : 1 / std::sqrt(qkv[Q].shape()[3].value());
  const bool is_causal = node.flag("is_causal");
  // The operator's own causal mask starts at the first key.
  const bool kernel_masks = is_causal && is_fused && !has_past && !node.has_input(KeyCounts);
  const size_t sequence = heads_first ? 2 : 1;
  const Var bias =
      bias_of(node, qkv[Q].shape()[sequence], qkv[K].shape()[sequence], is_causal && !kernel_masks);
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
  const Var y = rotate_pairs(x, angles(1), angles(2), node.flag("interleaved"));
  return {opr::reshape(y, node.input(0).shape())};
}

}  // namespace

Converters attention_converters() {
  return {{"Attention", attention}, {"RotaryEmbedding", in_float32<rotary_embedding>}};
}

}  // namespace graven::importer
