#include "opr/selection.h"

#include "importer/converters/along_rows.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;

Dim only(const Dims& values, std::string_view what) {
  require(values.size() == 1, "{} must be one number, not {}", what, values);
  return values[0];
}

Vars top_k(NodeContext& node) {
  node.ignore("sorted");
  const Dim count = node.has_input(1) ? only(node.extents(1), "K") : node.required<int64_t>("k");
  return opr::top_k(node.input(0), count, node.integer("axis", -1), node.flag("largest", true));
}

template <bool kLargest>
Vars arg_extreme(NodeContext& node) {
  const Var x = node.input(0);
  const int64_t axis = normalize_axis(node.integer("axis", 0), x.rank());
  const Dim last = x.shape()[axis] - 1;
  const bool backwards = node.flag("select_last_index");
  Var index = opr::top_k(backwards ? opr::slice_axis(x, axis, last, last + 1, -1) : x, 1, axis, kLargest)[1];
  if (backwards) index = opr::dim_values(node.graph(), {last}, {}) - index;
  return {node.flag("keepdims", true) ? index : opr::squeeze(index, {axis})};
}

Var hardmax_along(Var x, int64_t axis) {
  const Var best = opr::top_k(x, 1, axis)[1];
  const auto filled = [&](double value, Var like) {
    return opr::broadcast_to(opr::scalar_like(x, value), like.shape());
  };
  return apply<opr::ScatterElements>({.axis = normalize_axis(axis, x.rank())},
                                     {filled(0, x), best, filled(1, best)});
}

template <bool kProduct>
Vars cumulative(NodeContext& node) {
  const opr::Cumulative::Param param{.axis = only(node.dims(1), "axis").value(),
                                     .product = kProduct,
                                     .exclusive = node.flag("exclusive"),
                                     .reverse = node.flag("reverse")};
  return {apply<opr::Cumulative>(param, {node.input(0)})};
}

// A row per element that is not 0.
Var coordinates_of(NodeContext& node, Var x) {
  const Vars found = apply<opr::NonZero>({}, {x}).node->outputs();
  return node.first_rows(found[0], found[1]);
}

Vars non_zero(NodeContext& node) {
  const Var x = node.input(0);
  const Var rows = coordinates_of(node, opr::with_rank(x, 1));
  // A scalar has no coordinates.
  return {opr::transpose(opr::slice_axis(rows, 1, 0, std::ssize(x.shape())), {1, 0})};
}

Vars compress(NodeContext& node) {
  opr::require_rank(node.input(1).type(), 1, 1, "the condition");
  const std::optional<int64_t> axis = node.attribute<int64_t>("axis");
  const Var x = axis ? node.input(0) : opr::reshape(node.input(0), {-1});
  return {opr::gather(x, opr::squeeze(coordinates_of(node, node.input(1)), {1}), axis.value_or(0))};
}

Vars non_max_suppression(NodeContext& node) {
  const Var scores = node.input(1);
  opr::require_rank(scores.type(), 3, 3, "scores");
  const auto scalar = [&](size_t index, Var absent) {
    const bool is_given = node.has_input(index) && product(node.input(index).shape()) != 0;
    return is_given ? opr::reshape(node.input(index), {}) : absent;
  };
  const Var limit = scalar(2, opr::dim_values(node.graph(), {0}, {}));
  const std::optional<Dims> known_limit = node.known_dims(limit);
  const Dim boxes = scores.shape()[2];
  const Var kept =
      apply<opr::NonMaxSuppression>({.centered = node.flag("center_point_box")},
                                    {node.input(0), scores, limit, scalar(3, opr::scalar_like(scores, 0)),
                                     scalar(4, opr::scalar_like(scores, -INFINITY))},
                                    {known_limit ? min(boxes, max(known_limit->front(), 0)) : boxes});
  // Rows of (sample, class, slot), whose slot is then replaced by the box in it.
  const Var slots = coordinates_of(node, opr::elemwise(LessEqual, {0.0, kept}));
  const Var box = opr::unsqueeze(apply<opr::GatherND>({}, {kept, slots}), {1});
  return {opr::concat({opr::slice_axis(slots, 1, 0, 2), box}, 1)};
}

}  // namespace

Converters selection_converters() {
  return {
      {"ArgMax", arg_extreme<true>},
      {"ArgMin", arg_extreme<false>},
      {"Compress", compress},
      {"CumProd", cumulative<true>},
      {"CumSum", cumulative<false>},
      {"Hardmax", along_rows<hardmax_along>},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", non_zero},
      {"TopK", top_k},
  };
}

}  // namespace graven::importer
