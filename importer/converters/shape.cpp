#include <algorithm>

#include "importer/converter.h"
#include "importer/reshape_target.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

Tensor floats(Shape shape, const std::vector<double>& values) {
  return Tensor::of(std::move(shape), std::vector<float>(values.begin(), values.end()));
}

Tensor constant_value(NodeContext& node) {
  if (const auto value = node.attribute<double>("value_float")) return floats({}, {*value});
  if (const auto value = node.attribute<std::vector<double>>("value_floats"))
    return floats({std::ssize(*value)}, *value);
  if (const auto value = node.attribute<int64_t>("value_int")) return Tensor::of<int64_t>({}, {*value});
  if (const auto value = node.attribute<Shape>("value_ints")) return Tensor::of({std::ssize(*value)}, *value);
  return node.required<Tensor>("value");
}

Vars constant(NodeContext& node) {
  return {opr::constant(node.graph(), constant_value(node))};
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

Vars size(NodeContext& node) {
  return {opr::dim_values(node.graph(), {product(node.input(0).shape())}, {})};
}

Vars concat(NodeContext& node) {
  return {opr::concat(node.inputs(), node.required<int64_t>("axis"))};
}

Vars reshape(NodeContext& node) {
  const Var x = node.input(0);
  return {opr::reshape(x, reshape_target(x, node.list("shape", 1), !node.flag("allowzero"), node.target()))};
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

// A flag can fix an extent that comes from shapes. One from data, as in nonzero().squeeze(), is seldom 1.
void keep_variable_axis(Dim extent, Target& target) {
  const std::string problem = fmt::format("without axes, its rank depends on whether '{}' is 1", extent);
  const Var value = opr::dim_values(target.graph(), {extent}, {});
  const auto is_from_data = [&](Dim symbol) { return target.graph().binder_of(symbol) != nullptr; };
  if (std::ranges::none_of(symbols_in({&extent, 1}), is_from_data))
    fail("{}; {}", problem, target.why_unknown(value));
  target.require_at_run_time(
      opr::elemwise(ElemwiseMode::Not, {opr::elemwise(ElemwiseMode::Equal, {value, 1.0})}),
      problem + ", and the model is compiled for when it is not");
}

Vars squeeze(NodeContext& node) {
  const Var x = node.input(0);
  Axes axes = node.integers_or_input("axes", 1).value_or(Axes());
  if (!axes.empty()) return {opr::squeeze(x, axes)};
  for (int64_t axis : all_axes(x.rank())) {
    const Dim extent = x.shape()[axis];
    if (extent != 1 && may_equal(extent, 1)) keep_variable_axis(extent, node.target());
    if (extent == 1) axes.push_back(axis);
  }
  return {opr::squeeze(x, axes)};
}

Vars transpose(NodeContext& node) {
  const Axes forward = all_axes(node.input(0).rank());
  return {opr::transpose(node.input(0),
                         node.attribute<Axes>("perm").value_or(Axes(forward.rbegin(), forward.rend())))};
}

int64_t block_size(NodeContext& node) {
  opr::require_rank(node.input(0).type(), 4, 4, "the input");
  const auto block = node.required<int64_t>("blocksize");
  require(block >= 1, "blocksize is {}", block);
  return block;
}

Vars depth_to_space(NodeContext& node) {
  const Dim block = block_size(node);
  const Var x = node.input(0);
  const auto [n, h, w] = std::tie(x.shape()[0], x.shape()[2], x.shape()[3]);
  const Dim c = floor_div(x.shape()[1], block * block);
  const Var blocks = node.choice<bool>("mode", {{"DCR", true}, {"CRD", false}})
                         ? opr::transpose(opr::reshape(x, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2})
                         : opr::transpose(opr::reshape(x, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return {opr::reshape(blocks, {n, c, h * block, w * block})};
}

Vars space_to_depth(NodeContext& node) {
  const Dim block = block_size(node);
  const Var x = node.input(0);
  const auto [n, c] = std::tie(x.shape()[0], x.shape()[1]);
  const Dim h = floor_div(x.shape()[2], block);
  const Dim w = floor_div(x.shape()[3], block);
  const auto order = node.choice<Axes>("mode", {{"DCR", {0, 3, 5, 1, 2, 4}}, {"CRD", {0, 1, 3, 5, 2, 4}}});
  const Var blocks = opr::transpose(opr::reshape(x, {n, c, h, block, w, block}), order);
  return {opr::reshape(blocks, {n, c * block * block, h, w})};
}

}  // namespace

Converters shape_converters() {
  return {
      {"Concat", concat},
      {"Constant", constant},
      {"DepthToSpace", depth_to_space},
      {"Flatten", flatten},
      {"Reshape", reshape},
      {"Shape", shape},
      {"Size", size},
      {"SpaceToDepth", space_to_depth},
      {"Squeeze", squeeze},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace graven::importer
