// Operators whose elements follow from their positions.
#include <algorithm>
#include <cmath>

#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;

Vars constant_of_shape(NodeContext& node) {
  const Tensor value = node.attribute<Tensor>("value").value_or(Tensor::of<float>({}, {0}));
  return {opr::broadcast_to(opr::reshape(opr::constant(node.graph(), value), {}), node.extents(0))};
}

// ceil((limit - start) / delta) of int64 values, whose difference may overflow. A delta of 0 gives -1, which
// is refused as an extent.
Var count_of_integers(Var start, Var limit, Var delta) {
  const auto is_before = [&](Var a, Var b) {
    const Var ascends = opr::elemwise(Less, {0.0, delta});
    return opr::where(ascends, opr::elemwise(Less, {a, b}), opr::elemwise(Less, {b, a}));
  };
  const auto rest = [&](Var x) { return opr::elemwise(Modulo, {x, delta}); };
  const auto whole_steps = [&](Var x) {
    const Var truncation_is_floor = opr::elemwise(Equal, {rest(x), opr::elemwise(Remainder, {x, delta})});
    return opr::where(truncation_is_floor, x / delta, x / delta - 1.0);
  };
  const Var partial_step = opr::cast(is_before(rest(start), rest(limit)), DType::Int64);
  const Var count = whole_steps(limit) - whole_steps(start) + partial_step;
  return opr::where(opr::elemwise(Equal, {delta, 0.0}), -1.0,
                    opr::where(is_before(start, limit), count, 0.0));
}

Dim length_of_integers(NodeContext& node, Var start, Var limit, Var delta) {
  const Var all = opr::concat({start, limit, delta}, 0);
  const std::optional<Dims> known = all.node->foldable ? std::nullopt : node.known_dims(all);
  if (known) return max(ceil_div(known->at(1) - known->at(0), known->at(2)), 0);
  return node.extents(count_of_integers(start, limit, delta))[0];
}

Dim length_of_floats(NodeContext& node, Var start, Var limit, Var delta) {
  const std::optional<Dims> known = node.known_dims(opr::concat({limit - start, delta}, 0));
  if (known) return max(ceil_div(known->front(), known->back()), 0);
  const Var length = opr::relu(opr::elemwise(Ceil, {(limit - start) / delta}));
  return node.extents(opr::cast(length, DType::Int64))[0];
}

Vars range(NodeContext& node) {
  node.ignore("stash_type");  // Floats are stepped in float64.
  const DType dtype = node.input(0).dtype();
  const DType wide = is_float(dtype) ? DType::Float64 : DType::Int64;
  const auto operand = [&](size_t index) {
    require(node.input(index).dtype() == dtype, "it mixes {} and {}", dtype, node.input(index).dtype());
    return opr::cast(opr::reshape(node.input(index), {1}), wide);
  };
  const Var start = operand(0);
  const Var delta = operand(2);
  require(node.known_dims(delta) != Dims{0}, "delta is 0");
  const auto length = is_float(dtype) ? length_of_floats : length_of_integers;
  Var y = opr::iota(node.graph(), length(node, start, operand(1), delta), wide);
  if (node.known_dims(delta) != Dims{1}) y = y * delta;
  if (node.known_dims(start) != Dims{0}) y = y + start;
  return {opr::cast(y, dtype)};
}

// Each element compares its column less k with its row, so those take the narrowest type that holds them.
Vars trilu(NodeContext& node) {
  const Var x = node.input(0);
  opr::require_rank(x.type(), 2, kMaxRank, "the input");
  const Dim rows = x.shape().end()[-2];
  const DType dtype = provably_at_most(rows, INT16_MAX) ? DType::Int16 : DType::Int64;
  const auto number = [&](Dim value) { return opr::dim_values(node.graph(), {value}, {}); };
  const Var k = node.has_input(1) ? opr::reshape(node.input(1), {}) : number(0);
  const Var row = opr::unsqueeze(opr::iota(node.graph(), rows, dtype), {1});
  const Var column =
      opr::cast(opr::clip(opr::iota(node.graph(), x.shape().back()) - k, -1.0, number(rows)), dtype);
  const Var is_kept = node.flag("upper", true) ? opr::elemwise(LessEqual, {row, column})
                                               : opr::elemwise(LessEqual, {column, row});
  return {opr::where(is_kept, x, 0.0)};
}

Vars eye_like(NodeContext& node) {
  const Var x = node.input(0);
  opr::require_rank(x.type(), 2, 2, "the input");
  const int64_t k = std::clamp(node.integer("k", 0), -kMaxElements, kMaxElements);
  const Dim rows = x.shape()[0], columns = x.shape()[1];
  const Dim top = std::max<int64_t>(-k, 0), left = std::max<int64_t>(k, 0);
  const Dim count = max(min(rows - top, columns - left), 0);
  const auto number = [&](Dim value) { return opr::dim_values(node.graph(), {value}, {}); };
  const Var steps = opr::iota(node.graph(), count);
  const Var diagonal = (steps + number(top)) * number(columns) + (steps + number(left));
  const DType dtype = node.dtype("dtype", x.dtype());
  const auto filled = [&](double value, Dim length) {
    return opr::broadcast_to(opr::filled(node.graph(), dtype, value), {length});
  };
  return {opr::reshape(
      apply<opr::ScatterElements>({}, {filled(0, rows * columns), diagonal, filled(1, count)}), x.shape())};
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
