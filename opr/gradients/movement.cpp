#include <algorithm>

#include "opr/gradients/rules.h"
#include "opr/indexing.h"
#include "opr/selection.h"

namespace graven::opr {
namespace {

using schema::ScatterMode;

// For an operator that only picks elements of input 0: it picks their positions instead, and dy is added
// there.
Vars picked(const Node& node, const Vars& dy) {
  const Var x = node.inputs[0];
  const Dim count = product(x.shape());
  Vars inputs = node.inputs;
  inputs[0] = reshape(iota(x.graph(), count), x.shape());
  if (node.is<Pad>()) inputs[1] = scalar_like(inputs[0], 0);
  const Var positions = reshape(x.graph().shallow_copy(node, inputs).output(), {-1});
  const Var flat = apply<ScatterElements>(
      {.mode = ScatterMode::Add},
      {broadcast_to(scalar_like(x, 0), {count}), positions, reshape(dy[0], positions.shape())});
  return {reshape(flat, x.shape())};
}

Dims first_dims(const Node& node) {
  return {node.dims.begin(), node.dims.begin() + std::ssize(node.output().shape())};
}

Vars stopped(const Node&, const Vars&) {
  return {};
}

Vars reshaped(const Node& node, const Vars& dy) {
  return {reshape(dy[0], node.inputs[0].shape())};
}

Vars transposed(const Node& node, const Vars& dy) {
  return {transpose(dy[0], inverse_permutation(node.as<Transpose>()->permutation))};
}

Vars broadcasted(const Node& node, const Vars& dy) {
  return {sum_to(dy[0], node.inputs[0].shape())};
}

Vars concatenated(const Node& node, const Vars& dy) {
  const int64_t axis = normalize_axis(node.as<Concat>()->axis, dy[0].rank());
  Vars parts;
  Dim start = 0;
  for (Var input : node.inputs) {
    parts.push_back(slice_axis(dy[0], axis, start, input.shape()[axis]));
    start = start + input.shape()[axis];
  }
  return parts;
}

Var placed_at(Var part, const Dims& start, const Dims& whole) {
  Dims after;
  for (size_t axis = 0; axis < whole.size(); ++axis)
    after.push_back(whole[axis] - start[axis] - part.shape()[axis]);
  return pad(part, start, after);
}

Vars truncated(const Node& node, const Vars& dy) {
  return {placed_at(dy[0], Dims(dy[0].rank(), 0), node.inputs[0].shape())};
}

Vars sliced(const Node& node, const Vars& dy) {
  if (node.as<Slice>()->steps != Shape(dy[0].rank(), 1)) return picked(node, dy);
  return {placed_at(dy[0], first_dims(node), node.inputs[0].shape())};
}

Vars padded(const Node& node, const Vars& dy) {
  if (node.as<Pad>()->mode != schema::BorderMode::Constant) return picked(node, dy);
  const size_t rank = dy[0].rank();
  const Var dx = slice(dy[0], first_dims(node), node.inputs[0].shape(), Shape(rank, 1));
  const Var border = node.graph->shallow_copy(node, {filled_like(dx, 0), scalar_like(dx, 1)}).output();
  return {dx, sum(dy[0] * border, all_axes(rank))};
}

// Along the first axis, as in an embedding, whole rows are added at once.
Vars gathered(const Node& node, const Vars& dy) {
  if (node.as<Gather>()->axis != 0) return picked(node, dy);
  return {apply<ScatterND>({.mode = ScatterMode::Add},
                           {filled_like(node.inputs[0], 0), unsqueeze(node.inputs[1], {-1}), dy[0]})};
}

Var added_along(int64_t axis, Var x, Var indices, Var dy) {
  return apply<ScatterElements>({.mode = ScatterMode::Add, .axis = axis}, {filled_like(x, 0), indices, dy});
}

Vars gathered_elements(const Node& node, const Vars& dy) {
  return {added_along(node.as<GatherElements>()->axis, node.inputs[0], node.inputs[1], dy[0])};
}

Vars selected(const Node& node, const Vars& dy) {
  return {added_along(node.as<TopK>()->axis, node.inputs[0], node.output(1), dy[0])};
}

// Unless they are added or multiplied, the first of x and the updates that has the result's value gets the
// gradient. For Replace that is the last update.
Vars scattered(const Node& node, const Vars& dy) {
  const auto param = node.param.as<schema::ScatterParam>();
  const auto [x, indices, updates] = std::tie(node.inputs[0], node.inputs[1], node.inputs[2]);
  const auto read = [&, at = indices](Var from) {
    return node.is<ScatterND>() ? apply<GatherND>({}, {from, at}) : gather_elements(from, at, param.axis);
  };
  if (param.mode == ScatterMode::Add) return {dy[0], {}, read(dy[0])};

  const auto equal = [](Var a, Term b) { return elemwise(ElemwiseMode::Equal, {a, b}); };
  const auto scatter = [&, at = indices](ScatterMode mode, Var into, Var values) {
    NodeSpec spec = node;
    spec.param = schema::ScatterParam{.mode = mode, .axis = param.axis};
    spec.inputs = {into, at, values};
    return into.graph().add(std::move(spec)).output();
  };
  if (param.mode == ScatterMode::Multiply) {
    // The product of the others, without dividing by 0.
    const Var is_zero = equal(updates, 0.0);
    const Var factors = where(is_zero, 1.0, updates);
    const Var own_zeros = cast(is_zero, DType::Int64);
    const Var zeros =
        scatter(ScatterMode::Add, broadcast_to(scalar_like(own_zeros, 0), x.shape()), own_zeros);
    const Var others =
        where(equal(read(zeros), own_zeros), read(scatter(param.mode, x, factors)) / factors, 0.0);
    return {scatter(param.mode, dy[0], updates), {}, read(dy[0]) * others};
  }

  const Var numbers = reshape(iota(x.graph(), product(updates.shape())), updates.shape());
  const Var none = scalar_like(numbers, -1);
  const Var never = scalar_like(numbers, kMaxElements);
  const Var winners = param.mode == ScatterMode::Replace
                          ? scatter(param.mode, broadcast_to(none, x.shape()), numbers)
                          : scatter(ScatterMode::Min, where(equal(x, node.output()), none, never),
                                    where(equal(updates, read(node.output())), numbers, never));
  return {
      where(equal(winners, none), dy[0], 0.0), {}, where(equal(read(winners), numbers), read(dy[0]), 0.0)};
}

}  // namespace

GradientRules movement_gradients() {
  return {
      {Broadcast::name, broadcasted}, {Concat::name, concatenated},
      {Gather::name, gathered},       {GatherElements::name, gathered_elements},
      {GatherND::name, picked},       {Pad::name, padded},
      {Reshape::name, reshaped},      {ScatterElements::name, scattered},
      {ScatterND::name, scattered},   {Slice::name, sliced},
      {StopGradient::name, stopped},  {TopK::name, selected},
      {Transpose::name, transposed},  {Truncate::name, truncated},
  };
}

}  // namespace graven::opr
