#include "importer/converter.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/selection.h"
#include "opr/sorting.h"

namespace graven::importer {
namespace {

// A row for each slice along the axis.
Var as_rows(Var x, int64_t axis) {
  Axes order = all_axes(x.rank());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  const Var moved = opr::transpose(x, order);
  return opr::reshape(moved, {moved.shape()[0], product(std::span(moved.shape()).subspan(1))});
}

// y[permutation[i]] = values[i]
Var unpermuted(Var values, Var permutation) {
  return apply<opr::ScatterElements>({}, {values, permutation, values});
}

// Equal slices are a group, and lie side by side once they are sorted.
Vars unique(NodeContext& node) {
  const std::optional<int64_t> given_axis = node.attribute<int64_t>("axis");
  const Var x = given_axis ? node.input(0) : opr::reshape(node.input(0), {product(node.input(0).shape())});
  const int64_t axis = normalize_axis(given_axis.value_or(0), x.rank());
  const Vars sorted = apply<opr::SortRows>({}, {as_rows(x, axis)}).node->outputs();
  const Var order = sorted[0];
  const Var is_new = sorted[1];

  const Vars found = apply<opr::NonZero>({}, {is_new}).node->outputs();
  const Var starts = opr::squeeze(node.first_rows(found[0], found[1]), {1});
  const Dim groups = starts.shape()[0];
  const Var bounds = opr::concat({starts, opr::dim_values(node.graph(), {x.shape()[axis]}, {1})}, 0);
  Var counts = opr::slice_axis(bounds, 0, 1, groups) - starts;
  Var firsts = opr::gather(order, starts);
  Var group_of = unpermuted(apply<opr::Cumulative>({}, {opr::cast(is_new, DType::Int64)}) - 1.0, order);
  if (!node.flag("sorted", true)) {
    const Var by_appearance = apply<opr::SortRows>({}, {opr::unsqueeze(firsts, {1})});
    counts = opr::gather(counts, by_appearance);
    firsts = opr::gather(firsts, by_appearance);
    group_of = opr::gather(unpermuted(opr::iota(node.graph(), groups), by_appearance), group_of);
  }
  return {opr::gather(x, firsts, axis), firsts, group_of, counts};
}

}  // namespace

Converters unique_converters() {
  return {{"Unique", unique}};
}

}  // namespace graven::importer
