#include "opr/indexing.h"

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

Vars scatter_elements(NodeContext& node) {
  return {
      apply<opr::ScatterElements>({.mode = reduction(node), .axis = node.integer("axis", 0)}, node.inputs())};
}

Vars scatter_nd(NodeContext& node) {
  return {apply<opr::ScatterND>({.mode = reduction(node)}, node.inputs())};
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
