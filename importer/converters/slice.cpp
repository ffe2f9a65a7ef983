#include <algorithm>

#include "importer/converter.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;

// A bound of a slice, which may count from the end, clamped to [low, high].
Dim bound(Dim given, Dim extent, Dim low, Dim high) {
  // Exporters write "no limit" as the extreme of either integer type.
  if (given == INT32_MAX || provably_at_most(kMaxElements, given)) return high;
  if (given == INT32_MIN || provably_less(given, -kMaxElements)) return min(low, high);
  return min(max(given + extent * is_less(given, 0), low), high);
}

// Along one axis.
struct Range {
  Dim start, size;
  int64_t step;
};

Range known_range(Dim first, Dim last, int64_t step, Dim extent) {
  step = std::clamp(step, -kMaxElements, kMaxElements);
  require(step != 0, "a step is 0");
  const Dim high = step > 0 ? extent : extent - 1;
  const Dim start = bound(first, extent, 0, high);
  const Dim end = bound(last, extent, step > 0 ? 0 : -1, high);
  const Dim length = step > 0 ? end - start : start - end;
  return {start, ceil_div(length == extent ? extent : max(length, 0), Dim(std::abs(step))), step};
}

// int64 vectors, with an element for each of `axes`.
struct Bounds {
  Axes axes;
  Var firsts, lasts, steps;
};

// A list whose length is not known is, in practice, one element that was sliced from a longer list.
Var of_known_length(Var list, Target& target) {
  if (list.shape()[0].is_constant()) return list;
  const Var length = opr::dim_values(list.graph(), list.shape(), {});
  target.require_at_run_time(opr::elemwise(Equal, {length, 1.0}),
                             "its starts or ends vary in length, and the model is compiled for one of each");
  return opr::reshape(list, {1});
}

Bounds bounds_of(NodeContext& node, size_t rank) {
  const bool has_axes_from_data = node.has_input(3) && !node.input(3).node->foldable;
  Var firsts = node.list("starts", 1);
  Var lasts = node.list("ends", 2);
  if (!has_axes_from_data) {
    firsts = of_known_length(firsts, node.target());
    lasts = of_known_length(lasts, node.target());
  }
  const Var steps =
      node.has_input(4) ? node.list("steps", 4) : opr::filled(node.graph(), DType::Int64, 1, firsts.shape());
  if (has_axes_from_data) {
    const Var axes = node.list("axes", 3);
    return {all_axes(rank), for_every_axis(firsts, axes, rank, 0),
            for_every_axis(lasts, axes, rank, kMaxElements), for_every_axis(steps, axes, rank, 1)};
  }
  const Axes axes =
      node.integers_or_input("axes", 3).value_or(all_axes(node.target().known_elements(firsts).size()));
  return {distinct_axes(axes, rank), firsts, lasts, steps};
}

// Only the sizes become symbols. The starts stay data, so a window that moves needs no new plan.
Var slice_by_data(Var x, const Bounds& bounds, Target& target) {
  Graph& graph = x.graph();
  constexpr auto kLimit = static_cast<double>(kMaxElements);
  const Var extents = opr::dim_values(graph, permuted(x.shape(), bounds.axes), {std::ssize(bounds.axes)});
  const Var steps = opr::clip(bounds.steps, -kLimit, kLimit);
  const Var descends = opr::cast(opr::elemwise(Less, {steps, 0.0}), DType::Int64);
  const auto bounded = [&](Var given, opr::Term low) {
    const Var counted = opr::where(opr::elemwise(Less, {given, 0.0}), given + extents, given);
    return opr::elemwise(Min, {opr::elemwise(Max, {counted, low}), extents - descends});
  };
  const Var starts = bounded(bounds.firsts, 0.0);
  const Var lengths = opr::relu((bounded(bounds.lasts, -descends) - starts) * opr::elemwise(Sign, {steps}));
  const Var strides = opr::elemwise(Max, {opr::elemwise(Abs, {steps}), 1.0});
  // A step of 0 gives a size that a run refuses.
  const Dims sizes = target.extents(
      opr::where(opr::elemwise(Equal, {steps, 0.0}), -1.0, (lengths + strides - 1.0) / strides));

  const std::vector<std::optional<Dim>> known_starts = target.known_elements(starts);
  const std::vector<std::optional<Dim>> known_steps = target.known_elements(steps);
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (known_starts[i] && known_steps[i] && known_steps[i]->is_constant()) {
      x = opr::slice_axis(x, bounds.axes[i], *known_starts[i], sizes[i], known_steps[i]->value());
    } else {
      const Var positions =
          opr::slice_axis(starts, 0, i, 1) + opr::iota(graph, sizes[i]) * opr::slice_axis(steps, 0, i, 1);
      x = opr::gather(x, positions, bounds.axes[i]);
    }
  }
  return x;
}

Vars slice(NodeContext& node) {
  const Var x = node.input(0);
  Target& target = node.target();
  const Bounds all = bounds_of(node, x.rank());
  const std::vector<std::optional<Dim>> firsts = target.known_elements(all.firsts);
  const std::vector<std::optional<Dim>> lasts = target.known_elements(all.lasts);
  const std::vector<std::optional<Dim>> strides = target.known_elements(all.steps);
  require(
      lasts.size() == firsts.size() && all.axes.size() == firsts.size() && strides.size() == firsts.size(),
      "starts, ends, axes and steps differ in length");
  Dims starts(x.rank(), 0);
  Dims sizes = x.shape();
  Shape steps(x.rank(), 1);
  Shape from_data;
  for (int64_t i = 0; i < std::ssize(all.axes); ++i) {
    const int64_t axis = all.axes[i];
    if (firsts[i] && lasts[i] && strides[i] && strides[i]->is_constant()) {
      const Range range = known_range(*firsts[i], *lasts[i], strides[i]->value(), x.shape()[axis]);
      std::tie(starts[axis], sizes[axis], steps[axis]) = std::tie(range.start, range.size, range.step);
    } else {
      from_data.push_back(i);
    }
  }
  const Var sliced = opr::slice(x, starts, sizes, steps);
  if (from_data.empty()) return {sliced};
  const Var positions = opr::constant(node.graph(), Tensor::of({std::ssize(from_data)}, from_data));
  const auto rest = [&](Var list) {
    return from_data.size() == firsts.size() ? list : opr::gather(list, positions);
  };
  return {slice_by_data(
      sliced, {permuted(all.axes, from_data), rest(all.firsts), rest(all.lasts), rest(all.steps)}, target)};
}

}  // namespace

Converters slice_converters() {
  return {{"Slice", slice}};
}

}  // namespace graven::importer
