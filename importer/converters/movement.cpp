#include "opr/movement.h"

#include <algorithm>
#include <numeric>

#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

Vars split(NodeContext& node) {
  const Var x = node.input(0);
  const int64_t axis = normalize_axis(node.integer("axis", 0), x.rank());
  const Dim extent = x.shape()[axis];
  const auto count = static_cast<int64_t>(node.output_count());
  require(count > 0 && node.integer("num_outputs", count) == count,
          "num_outputs is not the number of outputs");
  Dims sizes = node.has_input(1) ? node.extents(1) : to_dims(node.integers("split"));
  const bool is_even = sizes.empty();
  if (is_even) sizes.assign(count, ceil_div(extent, Dim(count)));
  require(std::ssize(sizes) == count, "it has {} sizes for {} outputs", sizes.size(), count);
  Dims whole = x.shape();
  if (!is_even) whole[axis] = std::accumulate(sizes.begin(), sizes.end(), Dim(0));
  require(may_equal(whole[axis], extent), "the sizes {} do not add up to {}", sizes, extent);
  // The reshape checks that sum again when the extent is known.
  const Var checked = opr::reshape(x, whole);
  Vars parts;
  Dim start = 0;
  for (Dim size : sizes) {
    if (is_even && std::ssize(parts) + 1 == count) size = extent - start;
    parts.push_back(opr::slice_axis(checked, axis, start, size));
    start = start + size;
  }
  return parts;
}

Vars expand(NodeContext& node) {
  const Var x = node.input(0);
  const Dims asked = node.extents(1);
  const Dims shape = opr::broadcast(x.shape(), asked);
  const auto surely_fits = [](Dim from, Dim to) { return from == 1 || from == to; };
  if (std::equal(asked.rbegin(), asked.rend(), shape.rbegin(), surely_fits))
    return {opr::broadcast_to(x, shape)};
  // A Broadcast would check only x once the extents are known. An elementwise node checks both shapes.
  const Var always = opr::constant(x.graph(), Tensor::filled({DType::Bool, {}}, 1));
  return {opr::where(opr::broadcast_to(always, asked), x, x)};
}

Vars tile(NodeContext& node) {
  const Var x = node.input(0);
  const Dims repeats = node.extents(1);
  require(repeats.size() == x.rank(), "it has {} repeats for {}", repeats.size(), x.type());
  Dims apart, repeated, merged;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = x.shape()[axis];
    if (repeats[axis] != 1) {
      apart.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    apart.push_back(extent);
    repeated.push_back(extent);
    merged.push_back(extent * repeats[axis]);
  }
  return {opr::reshape(opr::broadcast_to(opr::reshape(x, apart), repeated), merged)};
}

// A negative amount removes elements, before any are added. A constant border is the same in either order,
// and is added first so that a crop may reach into it.
Var pad_or_crop(Var x, const Dims& before, const Dims& after, schema::BorderMode mode = {}, Var value = {}) {
  const auto padded = [&](Var y) {
    Dims added_before, added_after;
    for (size_t axis = 0; axis < y.rank(); ++axis) {
      added_before.push_back(before[axis] + max(-before[axis], 0));
      added_after.push_back(after[axis] + max(-after[axis], 0));
    }
    return opr::pad(y, added_before, added_after, mode, value);
  };
  const auto cropped = [&](Var y) {
    Dims starts, sizes;
    for (size_t axis = 0; axis < y.rank(); ++axis) {
      starts.push_back(max(-before[axis], 0));
      sizes.push_back(y.shape()[axis] - starts.back() - max(-after[axis], 0));
    }
    return opr::slice(y, starts, sizes, Shape(y.rank(), 1));
  };
  return mode == schema::BorderMode::Constant ? cropped(padded(x)) : padded(cropped(x));
}

// Those of all axes, where the axes come from data.
Var spread_pads(Var pads, Var axes, size_t rank) {
  const Dim count = axes.shape()[0];
  const Var halves = opr::reshape(pads, {2 * count});
  return opr::concat({for_every_axis(opr::slice_axis(halves, 0, 0, count), axes, rank, 0),
                      for_every_axis(opr::slice_axis(halves, 0, count, count), axes, rank, 0)},
                     0);
}

Vars pad(NodeContext& node) {
  using enum schema::BorderMode;
  const Var x = node.input(0);
  Var pads = node.list("pads", 1);
  Axes axes = all_axes(x.rank());
  if (node.has_input(3) && node.input(3).node->foldable) {
    axes = distinct_axes(node.constant(3).to_vector<int64_t>(), x.rank());
  } else if (node.has_input(3)) {
    pads = spread_pads(pads, node.list("axes", 3), x.rank());
  }
  const Dims amounts = node.target().signed_extents(pads);
  require(amounts.size() == 2 * axes.size(), "it has {} pads for {} axes", amounts.size(), axes.size());
  Dims before(x.rank(), 0);
  Dims after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[axes.size() + i];
  }
  const auto mode = node.choice<schema::BorderMode>(
      "mode", {{"constant", Constant}, {"reflect", Reflect}, {"edge", Edge}, {"wrap", Wrap}});
  return {pad_or_crop(x, before, after, mode, node.scalar("value", 2, x, 0))};
}

Vars center_crop_pad(NodeContext& node) {
  const Var x = node.input(0);
  const Dims target = node.extents(1);
  const Axes axes = distinct_axes(node.attribute<Axes>("axes").value_or(all_axes(x.rank())), x.rank());
  require(target.size() == axes.size(), "it has {} extents for {} axes", target.size(), axes.size());
  Dims before(x.rank(), 0);
  Dims after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = target[i] - x.shape()[axes[i]];
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  return {pad_or_crop(x, before, after)};
}

}  // namespace

Converters movement_converters() {
  return {
      {"CenterCropPad", center_crop_pad}, {"Expand", expand}, {"Pad", pad}, {"Split", split}, {"Tile", tile},
  };
}

}  // namespace graven::importer
