// GroupQueryAttention.
#include <cmath>

#include "importer/converters/attention_steps.h"
#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
#include "importer/converters/microsoft/rotary.h"
#include "opr/attention.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/shape_check.h"
#include "opr/state.h"

namespace graven::importer::microsoft {
namespace {

using enum ElemwiseMode;

// Each sample has so many tokens in its cache, and then so many new ones, after which its row of the input is
// padding. Those counts are data. The cache may have room to spare, and keeps it.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(NodeContext& node) : node_(node), graph_(node.graph()) {
    refuse_what_is_missing();
    split_inputs();
    count_tokens();
  }

  Vars convert() {
    q_ = normalized(q_, QueryNorm, "q_norm_epsilon");
    k_ = normalized(k_, KeyNorm, "k_norm_epsilon");
    if (node_.flag("do_rotary")) rotate();
    node_.ignore("rotary_interleaved");
    const Var kept_rows = node_.flag("sliding_window_cache") ? slide_window() : Var();
    cached_ = checked(cached_, past_capacity_);
    const Var keys = appended(PastKey, k_);
    const Var values = appended(PastValue, v_);
    const auto present = [&](Var cache) {
      return kept_rows ? apply<opr::GatherND>({.batch_axes = 2}, {cache, kept_rows}) : cache;
    };
    return {merge_heads(swap_heads_and_sequence(attend(keys, values))), present(keys), present(values)};
  }

 private:
  enum Input : size_t {
    Query,
    Key,
    Value,
    PastKey,
    PastValue,
    LastPositions,
    TotalLength,
    Cosines,
    Sines,
    PositionIds,
    Bias,
    Sinks,
    KeyScale,
    ValueScale,
    QueryNorm,
    KeyNorm,
    QueryLengths,
  };

  void refuse_what_is_missing() {
    refuse_input(node_, KeyScale, "k_scale");
    refuse_input(node_, ValueScale, "v_scale");
    refuse_inputs_after(node_, QueryLengths);
    for (const char* name : {"k_quant_type", "v_quant_type"}) node_.choice<bool>(name, {{"NONE", true}});
    for (const char* name : {"kv_cache_bit_width", "qk_output"}) refuse_flag(node_, name);
  }

  void split_inputs() {
    const int64_t heads = positive_attribute(node_, "num_heads");
    key_heads_ = positive_attribute(node_, "kv_num_heads");
    if (node_.has_input(Key) || node_.has_input(Value)) {
      q_ = split_heads(node_.input(Query), heads);
      k_ = split_heads(node_.input(Key), key_heads_);
      v_ = split_heads(node_.input(Value), key_heads_);
    } else {
      const Var packed = split_heads(node_.input(Query), heads + 2 * key_heads_);
      q_ = opr::slice_axis(packed, 2, 0, heads);
      k_ = opr::slice_axis(packed, 2, heads, key_heads_);
      v_ = opr::slice_axis(packed, 2, heads + key_heads_, key_heads_);
    }
    batch_ = q_.shape()[0];
    queries_ = q_.shape()[1];
    size_ = q_.shape()[3];
    for (Var* x : {&k_, &v_}) {
      opr::require_shape(x->type(), {batch_, queries_, key_heads_, size_}, "the key or value, in heads,");
      *x = opr::reshape(*x, {batch_, queries_, key_heads_, size_});
    }
    for (Var* x : {&q_, &k_, &v_}) *x = swap_heads_and_sequence(*x);
  }

  void count_tokens() {
    require(node_.has_input(PastKey) == node_.has_input(PastValue),
            "past_key and past_value must be given together");
    if (node_.has_input(PastKey)) {
      opr::require_rank(node_.input(PastKey).type(), 4, 4, "past_key");
      past_capacity_ = node_.input(PastKey).shape()[2];
    }
    total_ = node_.extents(opr::reshape(node_.input(TotalLength), {1}))[0];
    capacity_ = max(total_, past_capacity_);
    lengths_ = checked(per_sample(LastPositions) + 1.0, total_);
    fresh_ = opr::elemwise(Min, {lengths_, number(queries_)});
    if (node_.has_input(QueryLengths)) fresh_ = checked(per_sample(QueryLengths), queries_);
    cached_ = lengths_ - fresh_;
  }

  // Of the queries: (batch, 1, queries).
  Var positions() const { return cached_ + opr::iota(graph_, queries_); }

  Var normalized(Var x, Input weight, std::string_view own_epsilon) {
    const double epsilon = node_.real(own_epsilon, node_.real("qk_norm_epsilon", 1e-6F));
    if (!node_.has_input(weight)) return x;
    return standard_operator(node_, "RMSNormalization", {x, node_.input(weight)}, {{"epsilon", epsilon}})[0];
  }

  // Such a cache holds only the latest tokens. Whenever it is full, it drops all but those that the next
  // token sees. One that is shorter than the window, which ONNX Runtime refuses, grows up to that.
  //
  // From here on, positions count from the first cached token. Gives the rows that stay after the step.
  Var slide_window() {
    refuse_input(node_, Bias, "attention_bias, with a sliding_window_cache,");
    const int64_t window = positive_attribute(node_, "local_window_size");
    const Dim full = max(past_capacity_, window), dropped_at_once = full - window + 1;
    const auto dropped_among = [&](Var tokens) {
      const Var excess = opr::relu(tokens - number(full));
      return (excess + number(dropped_at_once - 1)) / number(dropped_at_once) * number(dropped_at_once);
    };
    const Var dropped = dropped_among(cached_), dropped_now = dropped_among(lengths_) - dropped;
    cached_ = cached_ - dropped;
    lengths_ = lengths_ - dropped;
    capacity_ = past_capacity_ + queries_;

    const Dim kept = max(past_capacity_, min(min(total_, window), capacity_));
    const Var rows = opr::elemwise(Min, {dropped_now + opr::iota(graph_, kept), number(capacity_ - 1)});
    return opr::unsqueeze(opr::broadcast_to(rows, {batch_, key_heads_, kept}), {3});
  }

  Var number(Dim value) const { return opr::dim_values(graph_, {value}, {}); }

  Var per_sample(Input input) const {
    return opr::cast(opr::reshape(node_.input(input), {batch_, 1, 1}), DType::Int64);
  }

  // The counts as they are, but the run fails unless each is from 0 to `most`.
  Var checked(Var counts, Dim most) const {
    const Var indices = opr::where(opr::elemwise(Less, {counts, 0.0}), counts - number(most + 1), counts);
    return opr::gather(opr::iota(graph_, most + 1), indices);
  }

  // Of a first prompt, only the very first position counts, and all samples go on from that.
  Var given_positions() const {
    const Var ids = node_.input(PositionIds);
    opr::require_rank(ids.type(), 2, 2, "position_ids");
    const Var each = opr::unsqueeze(opr::slice_axis(ids, 1, 0, queries_), {1});
    if (node_.has_input(QueryLengths)) return each;
    const Var from_first = opr::slice(ids, {0, 0}, {1, 1}, {1, 1}) + opr::iota(graph_, queries_, ids.dtype());
    return opr::where(opr::elemwise(Equal, {number(queries_), number(total_)}), from_first, each);
  }

  void rotate() {
    const Var places = node_.has_input(PositionIds) ? given_positions() : positions();
    const bool interleaved = node_.flag("rotary_interleaved");
    if (!node_.has_input(PositionIds) && node_.input(Cosines).rank() == 2) {
      const Dim limit = node_.input(Cosines).shape()[0];
      graph_.add<opr::Require>({.message = fmt::format("the model has only {} positions", limit)}, {},
                               {max(limit + 1 - total_, 0)});
    }
    for (Var* x : {&q_, &k_})
      *x = rotate_to_positions(*x, places, node_.input(Cosines), node_.input(Sines), interleaved);
  }

  Var appended(Input past, Var rows) const {
    const Dims shape{batch_, key_heads_, past_capacity_, size_};
    const Var cache = node_.has_input(past) ? node_.input(past) : opr::filled(graph_, rows.dtype(), 0, shape);
    return apply<opr::CacheAppend>(
        {.axis = 2}, {cache, rows, opr::reshape(cached_, {batch_}), opr::reshape(lengths_, {batch_})},
        {capacity_});
  }

  // What is added to the scores. It is -inf for each key that a query must not see.
  Var bias() {
    const Var key = opr::iota(graph_, capacity_);
    const Var query = opr::unsqueeze(positions(), {3});
    Var visible = opr::elemwise(Less, {key, opr::unsqueeze(lengths_, {3})});
    const auto allow = [&](ElemwiseMode comparison, Var a, Var b) {
      visible = opr::elemwise(And, {visible, opr::elemwise(comparison, {a, b})});
    };
    const bool is_causal = node_.flag("causal", true);
    if (is_causal) allow(LessEqual, key, query);
    const int64_t window = node_.integer("local_window_size", -1);
    require(window == -1 || (is_causal && window > 0), "local_window_size is {}", window);
    if (window > 0 && window <= kMaxElements) allow(Less, query - static_cast<double>(window), key);

    if (!node_.has_input(Bias)) return opr::where(visible, opr::scalar_like(q_, 0), -INFINITY);
    opr::require_rank(node_.input(Bias).type(), 4, 4, "attention_bias");
    const Var given = opr::slice_axis(node_.input(Bias), 3, 0, total_);
    return opr::where(visible, opr::pad(given, Dims(4, 0), {0, 0, 0, capacity_ - total_}), -INFINITY);
  }

  // A sink is one more key, with a score of its own and a value of zero. A smooth softmax has one of score 0.
  Var attend(Var keys, Var values) {
    Var terms = bias();
    const bool is_smooth = node_.integer("smooth_softmax", -1) == 1;
    if (is_smooth || node_.has_input(Sinks)) {
      const Dim heads = q_.shape()[1];
      const Var sinks =
          node_.has_input(Sinks) ? opr::reshape(node_.input(Sinks), {heads, 1, 1}) : opr::scalar_like(q_, 0);
      terms = opr::concat({opr::broadcast_to(terms, {batch_, heads, queries_, capacity_}),
                           opr::broadcast_to(sinks, {batch_, heads, queries_, 1})},
                          3);
      for (Var* x : {&keys, &values}) *x = opr::pad(*x, Dims(4, 0), {0, 0, 1, 0});
    }
    const double scale = score_scale(node_, size_);
    const double cap = node_.real("softcap", 0);
    if (cap > 0) return attend_by_scores(score_stages(q_, keys, terms, scale, cap)[Biased], values);
    return opr::attention({q_, keys, values, terms},
                          {.layout = schema::AttentionLayout::HeadsFirst, .scale = scale});
  }

  NodeContext& node_;
  Graph& graph_;
  Var q_, k_, v_;  // Of the new tokens, with their heads first.
  int64_t key_heads_ = 0;
  Dim batch_, queries_, size_;
  Dim total_, past_capacity_ = 0, capacity_;
  Var lengths_, cached_, fresh_;  // (batch, 1, 1). The first is the sum of the others.
};

}  // namespace

Converters decoder_converters() {
  return {{"com.microsoft.GroupQueryAttention",
           [](NodeContext& node) { return GroupQueryAttention(node).convert(); }}};
}

}  // namespace graven::importer::microsoft
