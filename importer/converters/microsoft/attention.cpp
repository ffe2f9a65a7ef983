// Attention, QAttention and MultiHeadAttention, which differ only in where q, k, v and the cache come from.
#include "opr/attention.h"

#include <array>
#include <cmath>
#include <limits>

#include "importer/converters/attention_steps.h"
#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"

namespace graven::importer::microsoft {
namespace {

using enum ElemwiseMode;

struct AttentionOperands {
  Var q, k, v;  // With their heads first.
  Var mask, bias;
  Dim past = 0;  // How many of the keys come from a cache.

  Dim queries() const { return q.shape()[2]; }
  Dim keys() const { return k.shape()[2]; }

  void prepend(Var past_key, Var past_value) {
    opr::require_rank(past_key.type(), 4, 4, "the past key");
    past = past_key.shape()[2];
    k = opr::concat({past_key, k}, 2);
    v = opr::concat({past_value, v}, 2);
  }
};

Var number(Graph& graph, Dim value) {
  return opr::dim_values(graph, {value}, {});
}

// The vector starts with the end of each sample's keys. If it has twice that length, their starts follow.
Var within_bounds(Var bounds, Dim batch, Dim keys) {
  Graph& graph = bounds.graph();
  const Dim length = bounds.shape()[0];
  const Var key = opr::iota(graph, keys);
  const auto per_sample = [&](Dim first) {
    return opr::unsqueeze(opr::cast(opr::slice_axis(bounds, 0, first, batch), DType::Int64), {1, 2, 3});
  };
  const Var before_end = opr::elemwise(Less, {key, per_sample(0)});
  if (length == batch) return before_end;
  const Var has_starts = opr::elemwise(Equal, {number(graph, length), number(graph, 2 * batch)});
  const Var start = opr::where(has_starts, per_sample(length - batch), 0.0);
  return opr::elemwise(And, {before_end, opr::elemwise(LessEqual, {start, key})});
}

// Broadcasts to (batch, heads, queries, keys).
Var unmasked_keys(const AttentionOperands& in) {
  opr::require_rank(in.mask.type(), 1, 3, "the mask");
  if (in.mask.rank() == 1) return within_bounds(in.mask, in.q.shape()[0], in.keys());
  return opr::unsqueeze(opr::elemwise(Less, {0.0, in.mask}), in.mask.rank() == 2 ? Axes{1, 2} : Axes{1});
}

// The mask adds a finite number, so a query whose keys are all masked sees them all.
Var bias_and_mask(NodeContext& node, const AttentionOperands& in) {
  const double filter = node.real("mask_filter_value", -10000);
  if (!in.mask) return in.bias;
  const Var masked = opr::where(unmasked_keys(in), 0.0, opr::filled(node.graph(), DType::Float32, filter));
  return in.bias ? masked + float16_to_float32(in.bias) : masked;
}

// The last query sees all keys, even if more of them are new than there are queries.
Var with_causal_mask(const AttentionOperands& in, Var bias, double hidden) {
  Graph& graph = in.q.graph();
  const Var query = positions_along(graph, in.queries(), 0, 2);
  const Var last_key = opr::where(opr::elemwise(Less, {query, number(graph, in.queries() - 1)}),
                                  query + number(graph, in.past), number(graph, in.keys()));
  return opr::where(opr::elemwise(LessEqual, {opr::iota(graph, in.keys()), last_key}),
                    bias ? float16_to_float32(bias) : opr::filled(graph, DType::Float32, 0), hidden);
}

// Gives y and, if they are wanted, the scores before the softmax.
Vars attend(NodeContext& node, const AttentionOperands& in, bool wants_scores = false) {
  const double scale = score_scale(node, in.q.shape()[3]);
  const bool is_causal = node.flag("unidirectional");
  const bool kernel_masks = is_causal && in.keys() == in.queries() && in.past == 0;
  const Var given = bias_and_mask(node, in);
  const Var bias = is_causal && !kernel_masks ? with_causal_mask(in, given, -INFINITY) : given;
  Vars inputs{in.q, in.k, in.v};
  if (bias) inputs.push_back(bias);
  const Var y = opr::attention(
      inputs, {.layout = schema::AttentionLayout::HeadsFirst, .scale = scale, .causal = kernel_masks});
  Vars results{merge_heads(swap_heads_and_sequence(y)), Var()};
  if (wants_scores) {
    const Var shown = is_causal ? with_causal_mask(in, given, std::numeric_limits<float>::lowest()) : given;
    results[1] = opr::cast(score_stages(in.q, in.k, shown, scale, 0)[Biased], y.dtype());
  }
  return results;
}

// The columns of q, k and v in their joint projection.
std::array<Dim, 3> hidden_sizes(NodeContext& node, Dim total) {
  const Shape given = node.integers("qkv_hidden_sizes");
  require(given.empty() || given.size() == 3, "qkv_hidden_sizes must list three sizes");
  const Dim third = floor_div(total, 3);
  const auto sizes =
      given.empty() ? std::array{third, third, third} : std::array<Dim, 3>{given[0], given[1], given[2]};
  require(may_equal(sizes[0] + sizes[1] + sizes[2], total),
          "{} columns of weights do not split into q, k and v", total);
  return sizes;
}

// The cache is one tensor, with the keys and then the values.
Vars self_attention(NodeContext& node, Var qkv, Var mask, Var past, Var bias) {
  refuse_flag(node, "do_rotary");
  refuse_flag(node, "past_present_share_buffer");
  node.ignore("rotary_embedding_dim");
  opr::require_rank(qkv.type(), 3, 3, "the input");
  const int64_t heads = positive_attribute(node, "num_heads");
  Vars parts;
  Dim start = 0;
  for (Dim size : hidden_sizes(node, qkv.shape()[2])) {
    parts.push_back(swap_heads_and_sequence(split_heads(opr::slice_axis(qkv, 2, start, size), heads)));
    start = start + size;
  }
  AttentionOperands in{parts[0], parts[1], parts[2], mask, bias};
  if (past) {
    opr::require_rank(past.type(), 5, 5, "the past state");
    const auto half = [&](int64_t index) { return opr::squeeze(opr::slice_axis(past, 0, index, 1), {0}); };
    in.prepend(half(0), half(1));
  }
  const Var y = attend(node, in)[0];
  if (!node.wants_output(1)) return {y};
  return {y, opr::concat({opr::unsqueeze(in.k, {0}), opr::unsqueeze(in.v, {0})}, 0)};
}

Vars attention(NodeContext& node) {
  refuse_input(node, 6, "past_sequence_length");
  refuse_inputs_after(node, 6);
  Vars projection{node.input(0), node.input(1)};
  if (node.has_input(2)) projection.push_back(node.input(2));
  return self_attention(node, apply<opr::MatMul>({}, projection), optional_input(node, 3),
                        optional_input(node, 4), optional_input(node, 5));
}

Vars quantized_attention(NodeContext& node) {
  const Var product = scaled_integer_product(
      node, node.input(0), node.input(1), optional_input(node, 6), optional_input(node, 7),
      float16_to_float32(node.input(3)) * float16_to_float32(node.input(4)));
  const Var qkv = opr::cast(product, node.input(2).dtype()) + node.input(2);
  return self_attention(node, qkv, optional_input(node, 5), optional_input(node, 8), Var());
}

enum MultiHeadInput { Query, Key, Value, Bias, Mask, ScoreBias, PastKey, PastValue, PastLength, Indirection };

// Q, k or v as (batch, sequence, heads, size). It may be packed with the others, along a fourth axis.
Var unpacked(NodeContext& node, MultiHeadInput input, int64_t heads) {
  for (const MultiHeadInput first : {Query, Key}) {
    if (first > input || node.input(first).rank() != 5) continue;
    require(may_equal(node.input(first).shape()[3], 3 - first), "{} is not a packed input",
            node.input(first).type());
    return opr::squeeze(opr::slice_axis(node.input(first), 3, input - first, 1), {3});
  }
  return split_heads(node.input(input), heads);
}

// Keys and values that come with their heads first are from a cache, and have had their bias.
Vars biased_heads(NodeContext& node) {
  const int64_t heads = positive_attribute(node, "num_heads");
  Vars qkv;
  Dim start = 0;
  for (const MultiHeadInput input : {Query, Key, Value}) {
    if (input != Query && node.has_input(input) && node.input(input).rank() == 4) {
      qkv.push_back(node.input(input));
      continue;
    }
    Var x = unpacked(node, input, heads);
    const Dim columns = x.shape()[2] * x.shape()[3];
    if (node.has_input(Bias))
      x = split_heads(merge_heads(x) + opr::slice_axis(node.input(Bias), 0, start, columns), heads);
    start = start + columns;
    qkv.push_back(swap_heads_and_sequence(x));
  }
  return qkv;
}

Vars multi_head_attention(NodeContext& node) {
  refuse_input(node, PastLength, "past_sequence_length");
  refuse_input(node, Indirection, "cache_indirection");
  refuse_inputs_after(node, Indirection);
  const Vars qkv = biased_heads(node);
  AttentionOperands in{qkv[Query], qkv[Key], qkv[Value], optional_input(node, Mask),
                       optional_input(node, ScoreBias)};
  if (node.has_input(PastKey) || node.has_input(PastValue))
    in.prepend(node.input(PastKey), node.input(PastValue));
  const Vars results = attend(node, in, node.wants_output(3));
  return {results[0], in.k, in.v, results[1]};
}

}  // namespace

Converters attention_converters() {
  return {{"com.microsoft.Attention", attention},
          {"com.microsoft.MultiHeadAttention", multi_head_attention},
          {"com.microsoft.QAttention", quantized_attention}};
}

}  // namespace graven::importer::microsoft
