#include <algorithm>

#include "importer/converter.h"
#include "opr/layout.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

Vars identity(NodeContext& node) {
  return {node.input(0)};
}

Vars constant(NodeContext& node) {
  return {opr::constant(node.graph(), node.required<Tensor>("value"))};
}

Vars shape(NodeContext& node) {
  const Dims& all = node.input(0).shape();
  const auto position = [&](int64_t axis) {
    return all.begin() + std::clamp<int64_t>(axis < 0 ? axis + std::ssize(all) : axis, 0, std::ssize(all));
  };
  const auto first = position(node.integer("start", 0));
  const Dims part(first, std::max(first, position(node.integer("end", std::ssize(all)))));
  return {opr::dim_values(node.graph(), part, {std::ssize(part)})};
}

// Of a shape only.
Vars gather(NodeContext& node) {
  require(node.input(0).rank() == 1, "only a shape can be indexed");
  normalize_axis(node.integer("axis", 0), 1);
  const Dims values = node.dims(0);
  const Tensor indices = node.constant(1);
  Dims picked;
  for (int64_t index : indices.to_vector<int64_t>())
    picked.push_back(values[normalize_axis(index, values.size())]);
  return {opr::dim_values(node.graph(), picked, indices.shape(), node.input(0).dtype())};
}

Vars concat(NodeContext& node) {
  const Vars parts = node.inputs();
  const Var joined = opr::concat(parts, node.required<int64_t>("axis"));
  Dims values;
  for (size_t index = 0; index < parts.size(); ++index) {
    const std::optional<Dims> known = joined.rank() == 1 ? node.known_dims(index) : std::nullopt;
    if (!known) return {joined};
    values.insert(values.end(), known->begin(), known->end());
  }
  return {opr::dim_values(node.graph(), values, {std::ssize(values)}, joined.dtype())};
}

Vars reshape(NodeContext& node) {
  const Var x = node.input(0);
  Dims target = node.dims(1);
  const bool zero_copies = !node.flag("allowzero");
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (zero_copies && target[axis] == 0)
      target[axis] = x.shape()[normalize_axis(static_cast<int64_t>(axis), x.rank())];
  }
  return {opr::reshape(x, target)};
}

Vars flatten(NodeContext& node) {
  const Var x = node.input(0);
  int64_t axis = node.integer("axis", 1);
  if (axis != x.rank()) axis = normalize_axis(axis, x.rank());
  const std::span<const Dim> extents = x.shape();
  return {opr::reshape(x, {product(extents.first(axis)), product(extents.subspan(axis))})};
}

Vars unsqueeze(NodeContext& node) {
  return {opr::unsqueeze(node.input(0), node.integers_or_input("axes", 1).value_or(Axes()))};
}

Vars transpose(NodeContext& node) {
  const Axes forward = all_axes(node.input(0).rank());
  return {opr::transpose(node.input(0),
                         node.attribute<Axes>("perm").value_or(Axes(forward.rbegin(), forward.rend())))};
}

}  // namespace

Converters shape_converters() {
  return {
      {"Concat", concat}, {"Constant", constant},   {"Flatten", flatten},
      {"Gather", gather}, {"Identity", identity},   {"Reshape", reshape},
      {"Shape", shape},   {"Transpose", transpose}, {"Unsqueeze", unsqueeze},
  };
}

}  // namespace graven::importer
