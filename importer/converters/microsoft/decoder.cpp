// GroupQueryAttention and RotaryEmbedding.
#include <cmath>

#include "importer/converters/attention_steps.h"
#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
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

// `positions` has the first three axes of x, with an extent of 1 for its heads.
Var rotate_to_positions(Var x, Var positions, Var cosines, Var sines, bool interleaved) {
  const auto angles = [&](Var table) {
    opr::require_rank(table.type(), 2, 2, "a cache of cosines or sines");
    return float16_to_float32(opr::gather(table, positions));
  };
  return opr::cast(rotate_pairs(float16_to_float32(x), angles(cosines), angles(sines), interleaved),
                   x.dtype());
}

Vars rotary_embedding(NodeContext& node) {
  require(node.real("scale", 1) == 1, "attribute 'scale' is not supported, unless it is 1");
  node.ignore("is_packed_batching");  // It only lifts a check of the sequence's length.
  const int64_t heads = node.integer("num_heads", 0);
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  require(heads >= 0 && rotated >= 0, "num_heads or rotary_embedding_dim is negative");
  Var x = node.input(0);
  opr::require_rank(x.type(), 3, 4, "the input");
  opr::require_rank(node.input(2).type(), 2, 2, "cos_cache");
  const bool is_flat = x.rank() == 3;
  if (is_flat) {
    require(rotated == 0 || heads > 0, "rotary_embedding_dim needs num_heads");
    const Dim size = rotated == 0 ? 2 * node.input(2).shape()[1] : floor_div(x.shape()[2], heads);
    x = opr::reshape(x, {x.shape()[0], x.shape()[1], floor_div(x.shape()[2], size), size});
  }

  // One number is the position of the first token.
  Var positions = node.input(1);
  opr::require_rank(positions.type(), 0, 2, "position_ids");
  if (positions.rank() < 2) {
    positions = opr::reshape(positions, {1, 1}) +
                opr::iota(node.graph(), x.shape()[is_flat ? 1 : 2], positions.dtype());
  }
  const Dim pairs = floor_div(rotated == 0 ? x.shape()[3] : rotated, 2);
  const auto table = [&](size_t index) { return opr::slice_axis(node.input(index), 1, 0, pairs); };
  const Var y = rotate_to_positions(x, opr::unsqueeze(positions, {is_flat ? 2 : 1}), table(2), table(3),
                                    node.flag("interleaved"));
  return {opr::reshape(y, node.input(0).shape())};
}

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
    if (node_.flag("do_rotary")) rotate();
    node_.ignore("rotary_interleaved");
    const Var keys = appended(PastKey, k_);
    const Var values = appended(PastValue, v_);
    return {merge_heads(swap_heads_and_sequence(attend(keys, values))), keys, values};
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
    refuse_input(node_, QueryNorm, "q_norm_weight");
    refuse_input(node_, KeyNorm, "k_norm_weight");
    refuse_inputs_after(node_, QueryLengths);
    for (const char* name : {"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"}) node_.ignore(name);
    for (const char* name : {"k_quant_type", "v_quant_type"}) node_.choice<bool>(name, {{"NONE", true}});
    for (const char* name : {"kv_cache_bit_width", "qk_output"}) refuse_flag(node_, name);
    require(
        node_.integer("sliding_window_cache", 0) == 0,
        "attribute 'sliding_window_cache' is not supported; give the model builder windowed_kv_cache=false");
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
    cached_ = checked(lengths_ - fresh_, past_capacity_);
    positions_ = cached_ + opr::iota(graph_, queries_);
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
    const Var positions = node_.has_input(PositionIds) ? given_positions() : positions_;
    const bool interleaved = node_.flag("rotary_interleaved");
    if (!node_.has_input(PositionIds) && node_.input(Cosines).rank() == 2) {
      const Dim limit = node_.input(Cosines).shape()[0];
      graph_.add<opr::Require>({.message = fmt::format("the model has only {} positions", limit)}, {},
                               {max(limit + 1 - total_, 0)});
    }
    for (Var* x : {&q_, &k_})
      *x = rotate_to_positions(*x, positions, node_.input(Cosines), node_.input(Sines), interleaved);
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
    const Var query = opr::unsqueeze(positions_, {3});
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
  Var positions_;                 // Of the queries: (batch, 1, queries).
};

}  // namespace

Converters decoder_converters() {
  return {{"com.microsoft.GroupQueryAttention",
           [](NodeContext& node) { return GroupQueryAttention(node).convert(); }},
          {"com.microsoft.RotaryEmbedding", rotary_embedding}};
}

}  // namespace graven::importer::microsoft
