#include "opr/indexing.h"

#include <cmath>

#include "base/function_ref.h"
#include "importer/converter.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"

namespace graven::importer {
namespace {

// One known index is a slice, which needs no check while it runs.
Vars gather(NodeContext& node) {
  const Var x = node.input(0);
  const int64_t axis = normalize_axis(node.integer("axis", 0), x.rank());
  const Var y = opr::gather(x, node.input(1), axis);
  if (!node.input(1).node->foldable || product(node.input(1).shape()) != 1) return {y};
  const int64_t index = node.constant(1).to_vector<int64_t>()[0];
  return {opr::reshape(opr::slice_axis(x, axis, index < 0 ? x.shape()[axis] + index : index, 1), y.shape())};
}

Vars gather_elements(NodeContext& node) {
  return {opr::gather_elements(node.input(0), node.input(1), node.integer("axis", 0))};
}

Vars gather_nd(NodeContext& node) {
  return {apply<opr::GatherND>({.batch_axes = node.integer("batch_dims", 0)}, node.inputs())};
}

schema::ScatterMode reduction(NodeContext& node) {
  using enum schema::ScatterMode;
  return node.choice<schema::ScatterMode>(
      "reduction", {{"none", Replace}, {"add", Add}, {"mul", Multiply}, {"max", Max}, {"min", Min}});
}

// Gives a tensor with the updates added to it.
using ScatterAdd = FunctionRef<Var(Var x, Var updates)>;

// Rounded down. The halves of each int64 are summed apart, so that no sum overflows.
Var mean_of_integers(Var x, Var updates, Var count, ScatterAdd add) {
  using enum ElemwiseMode;
  constexpr double kHalfBits = 32, kLowMask = 0x1p32 - 1;
  const auto sum_of_halves = [&](ElemwiseMode mode, double operand) {
    return add(opr::elemwise(mode, {x, operand}), opr::elemwise(mode, {updates, operand}));
  };
  const auto shifted_up = [&](Var half) { return opr::elemwise(ShiftLeft, {half, kHalfBits}); };
  const Var high = sum_of_halves(ShiftRight, kHalfBits);
  const Var low = sum_of_halves(And, kLowMask);
  const Var carry = opr::elemwise(Modulo, {high, count});
  return shifted_up((high - carry) / count) + (shifted_up(carry) + low) / count;
}

// A sum that overflows is taken again of smaller terms.
Var mean_of_floats(Var x, Var updates, Var count, ScatterAdd add) {
  constexpr double kShrink = 0x1p-40;
  const Var sum = add(x, updates);
  const Var is_finite =
      opr::elemwise(ElemwiseMode::Less, {opr::elemwise(ElemwiseMode::Abs, {sum}), INFINITY});
  return opr::where(is_finite, sum / count, add(x * kShrink, updates * kShrink) / count / kShrink);
}

// The mean of each element and its updates.
Var scatter_mean(Var data, Var new_values, ScatterAdd add) {
  require(data.dtype() != DType::Bool, "it cannot take the mean of bool");
  const DType wide = is_float(data.dtype()) ? DType::Float64 : accumulator_of(data.dtype());
  const Var x = opr::cast(data, wide);
  const Var updates = opr::cast(new_values, wide);
  const auto ones_like = [](Var like) { return opr::broadcast_to(opr::scalar_like(like, 1), like.shape()); };
  const Var count = add(ones_like(x), ones_like(updates));
  const auto mean = is_float(wide) ? mean_of_floats : mean_of_integers;
  return opr::cast(mean(x, updates, count, add), data.dtype());
}

template <class Op>
Vars scatter(NodeContext& node, int64_t axis) {
  if (node.text("reduction", "none") != "mean")
    return {apply<Op>({.mode = reduction(node), .axis = axis}, node.inputs())};
  return {scatter_mean(node.input(0), node.input(2), [&](Var x, Var updates) {
    return apply<Op>({.mode = schema::ScatterMode::Add, .axis = axis}, {x, node.input(1), updates});
  })};
}

Vars scatter_elements(NodeContext& node) {
  return scatter<opr::ScatterElements>(node, node.integer("axis", 0));
}

Vars scatter_nd(NodeContext& node) {
  return scatter<opr::ScatterND>(node, 0);
}

Vars reverse_sequence(NodeContext& node) {
  const Var x = node.input(0);
  const int64_t time = normalize_axis(node.integer("time_axis", 0), x.rank());
  const int64_t batch = normalize_axis(node.integer("batch_axis", 1), x.rank());
  Dims per_sample(x.rank(), 1);
  per_sample[batch] = x.shape()[batch];
  const Var length = opr::reshape(node.input(1), per_sample);
  const Var step = positions_along(node.graph(), x.shape()[time], time, x.rank());
  const Var source = opr::where(opr::elemwise(ElemwiseMode::Less, {step, length}), length - 1.0 - step, step);
  return {opr::gather_elements(x, opr::broadcast_to(source, x.shape()), time)};
}

}  // namespace

Converters indexing_converters() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
  };
}

}  // namespace graven::importer
