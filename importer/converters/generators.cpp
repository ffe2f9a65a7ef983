// Operators whose elements follow from their positions.
#include <cmath>

#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;

Vars constant_of_shape(NodeContext& node) {
  const Tensor value = node.attribute<Tensor>("value").value_or(Tensor::of<float>({}, {0}));
  return {opr::broadcast_to(opr::reshape(opr::constant(node.graph(), value), {}), node.extents(0))};
}

Dim range_length(NodeContext& node, Var start, Var limit, Var delta) {
  const std::optional<Dims> known = node.known_dims(opr::concat({limit - start, delta}, 0));
  if (known) return max(ceil_div(known->front(), known->back()), 0);
  const auto wide = [](Var x) { return opr::cast(x, DType::Float64); };
  const Var length = opr::relu(opr::elemwise(Ceil, {wide(limit - start) / wide(delta)}));
  return node.extents(opr::cast(length, DType::Int64))[0];
}

Vars range(NodeContext& node) {
  node.ignore("stash_type");
  const Var start = opr::reshape(node.input(0), {1});
  const Var delta = opr::reshape(node.input(2), {1});
  const Dim length = range_length(node, start, opr::reshape(node.input(1), {1}), delta);
  Var y = opr::iota(node.graph(), length, start.dtype());
  if (node.known_dims(delta) != Dims{1}) y = y * delta;
  return {node.known_dims(start) == Dims{0} ? y : y + start};
}

// Compares each element's column less k with its row.
Var against_diagonal(Var x, Var k, ElemwiseMode comparison, bool row_first) {
  const Var row = opr::unsqueeze(opr::iota(x.graph(), x.shape().end()[-2]), {1});
  const Var column = opr::iota(x.graph(), x.shape().back()) - k;
  return row_first ? opr::elemwise(comparison, {row, column}) : opr::elemwise(comparison, {column, row});
}

Vars trilu(NodeContext& node) {
  const Var x = node.input(0);
  opr::require_rank(x.type(), 2, kMaxRank, "the input");
  const Var k = node.has_input(1) ? opr::reshape(node.input(1), {}) : opr::dim_values(node.graph(), {0}, {});
  return {opr::where(against_diagonal(x, k, LessEqual, node.flag("upper", true)), x, 0.0)};
}

Vars eye_like(NodeContext& node) {
  const Var x = node.input(0);
  opr::require_rank(x.type(), 2, 2, "the input");
  const Var k = opr::dim_values(node.graph(), {node.integer("k", 0)}, {});
  return {opr::cast(against_diagonal(x, k, Equal, true), node.dtype("dtype", x.dtype()))};
}

// An index that is out of range turns nothing on.
Vars one_hot(NodeContext& node) {
  const Var values = opr::reshape(node.input(2), {2});
  const Dim depth = node.extents(opr::reshape(opr::cast(node.input(1), DType::Int64), {1}))[0];
  const size_t rank = node.input(0).rank() + 1;
  const int64_t axis = normalize_axis(node.integer("axis", -1), rank);
  Var index = opr::unsqueeze(opr::cast(node.input(0), DType::Int64), {axis});
  if (node.opset() >= 11) {
    const Var from_end = index + opr::dim_values(node.graph(), {depth}, {});
    index = opr::where(opr::elemwise(Less, {index, 0.0}), from_end, index);
  }
  const Var hot = opr::elemwise(Equal, {index, positions_along(node.graph(), depth, axis, rank)});
  return {opr::where(hot, opr::slice_axis(values, 0, 1, 1), opr::slice_axis(values, 0, 0, 1))};
}

}  // namespace

Converters generator_converters() {
  return {
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"OneHot", one_hot},
      {"Range", range},
      {"Trilu", trilu},
  };
}

}  // namespace graven::importer
