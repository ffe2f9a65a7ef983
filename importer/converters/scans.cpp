// Operators that carry a value along a sequence, or from one run to the next.
#include "opr/scans.h"

#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/normalization.h"

namespace graven::importer {
namespace {

Vars log_cum_sum_exp(NodeContext& node) {
  return {apply<opr::LogCumSumExp>({.axis = node.integer("axis", 0)}, {node.input(0)})};
}

Vars causal_conv_with_state(NodeContext& node) {
  const Var x = node.input(0);
  const Var w = node.input(1);
  opr::require_rank(x.type(), 3, 3, "the input");
  opr::require_rank(w.type(), 3, 3, "the weight");
  const int64_t dilation = node.integer("dilation", 1);
  require(dilation >= 1, "dilation is {}", dilation);
  const Dim channels = opr::unify(x.shape()[1], w.shape()[0]);
  const Dim length = x.shape()[2];
  const Dims history{x.shape()[0], channels, (w.shape()[2] - 1) * dilation};
  const Var past = node.has_input(3) ? node.input(3) : opr::filled(node.graph(), x.dtype(), 0, history);
  opr::require_shape(past.type(), history, "past_state");
  const Var whole = opr::concat({past, x}, 2);

  // One position too many, since a convolution cannot give none.
  Var y = opr::convolution(
      whole, w, {.dilations = {dilation}, .pads_begin = {0}, .pads_end = {1}, .groups = channels.value()});
  if (node.has_input(2)) y = y + opr::per_channel(node.input(2), 3);
  if (node.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}}))
    y = opr::elemwise(ElemwiseMode::Silu, {y});
  return {opr::slice_axis(y, 2, 0, length), opr::slice_axis(whole, 2, length, history[2])};
}

// From (batch, tokens, heads * size), to float32 with an axis of heads.
Var split_heads(Var x, int64_t heads) {
  opr::require_rank(x.type(), 3, 3, "an input");
  require(heads > 0, "a count of heads is {}", heads);
  const Dims& shape = x.shape();
  return opr::reshape(opr::cast(x, DType::Float32), {shape[0], shape[1], heads, floor_div(shape[2], heads)});
}

Vars linear_attention(NodeContext& node) {
  enum Input : uint8_t { Query, Key, Value, PastState, Decay, Beta };
  node.ignore("chunk_size");
  const auto [is_gated, is_delta] =
      node.choice<std::pair<bool, bool>>("update_rule", {{"gated_delta", {true, true}},
                                                         {"gated", {true, false}},
                                                         {"delta", {false, true}},
                                                         {"linear", {false, false}}});
  require(node.has_input(Decay) == is_gated && node.has_input(Beta) == is_delta,
          "decay belongs to the gated update rules and beta to the delta ones, which need them");
  const auto key_heads = node.required<int64_t>("kv_num_heads");
  const int64_t given_heads = node.integer("v_num_heads", 0);
  const int64_t heads = given_heads != 0 ? given_heads : key_heads;

  const Var q = split_heads(node.input(Query), node.required<int64_t>("q_num_heads"));
  const Var v = split_heads(node.input(Value), heads);
  const double scale = node.real("scale", 0);
  const Var scaled = scale != 0
                         ? q * scale
                         : q / opr::sqrt(opr::dim_values(node.graph(), {q.shape()[3]}, {}, DType::Float32));
  const Dims steps{q.shape()[0], q.shape()[1], heads};
  const Var past = node.has_input(PastState) ? node.input(PastState)
                                             : opr::filled(node.graph(), node.input(Query).dtype(), 0,
                                                           {steps[0], heads, q.shape()[3], v.shape()[3]});
  const Var decay = is_gated ? opr::exp(split_heads(node.input(Decay), heads))
                             : opr::unsqueeze(opr::filled(node.graph(), DType::Float32, 1, steps), {3});
  Vars inputs{scaled, split_heads(node.input(Key), key_heads), v, opr::cast(past, DType::Float32), decay};
  if (is_delta) inputs.push_back(opr::broadcast_to(opr::cast(node.input(Beta), DType::Float32), steps));

  const Vars results =
      apply<opr::LinearAttention>({.keeps_states = node.wants_output(2)}, inputs).node->outputs();
  const Dims& y = results[0].shape();
  return {opr::cast(opr::reshape(results[0], {y[0], y[1], y[2] * y[3]}), node.input(Query).dtype()),
          opr::cast(results[1], past.dtype()), opr::cast(results[2], past.dtype())};
}

Vars tensor_scatter(NodeContext& node) {
  const Var cache = node.input(0);
  const Var update = node.input(1);
  const int64_t axis = normalize_axis(node.integer("axis", -2), cache.rank());
  require(axis > 0, "the sequence cannot be axis 0, which is the batch");
  opr::require_rank(update.type(), cache.rank(), cache.rank(), "the update");
  Dims shape = cache.shape();
  shape[axis] = update.shape()[axis];
  opr::require_shape(update.type(), shape, "the update");

  Var position = positions_along(node.graph(), shape[axis], axis, cache.rank());
  if (node.has_input(2)) {
    Dims per_sample(cache.rank(), 1);
    per_sample[0] = shape[0];
    position = position + opr::reshape(node.input(2), per_sample);
  }
  if (node.choice<bool>("mode", {{"linear", false}, {"circular", true}}))
    position = opr::elemwise(ElemwiseMode::Modulo,
                             {position, opr::dim_values(node.graph(), {cache.shape()[axis]}, {})});
  return {apply<opr::ScatterElements>({.axis = axis},
                                      {cache, opr::broadcast_to(position, update.shape()), update})};
}

}  // namespace

Converters scan_converters() {
  return {
      {"CausalConvWithState", in_float32<causal_conv_with_state>},
      {"LinearAttention", linear_attention},
      {"LogCumSumExp", log_cum_sum_exp},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace graven::importer
