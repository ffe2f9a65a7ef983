#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

// Whether the inputs provably give the shape, so that no check at run time is lost either.
bool give_shape(const Vars& inputs, const Dims& shape) {
  std::vector<bool> given(shape.size());
  size_t rank = 0;
  for (Var input : inputs) {
    rank = std::max(rank, input.rank());
    for (size_t axis = shape.size() - input.rank(); Dim extent : input.shape()) {
      if (extent != 1 && extent != shape[axis]) return false;
      if (extent == shape[axis]) given[axis] = true;
      ++axis;
    }
  }
  return rank == shape.size() && std::ranges::count(given, false) == 0;
}

Var read_unbroadcast(const Node& node, Vars inputs) {
  // An extent that may not fit stays, to be checked.
  if (!give_shape(inputs, node.output().shape())) return {};
  for (Var& input : inputs) {
    if (!input.node->is<opr::Broadcast>()) continue;
    const Var broadcast = std::exchange(input, input.node->inputs[0]);
    if (!give_shape(inputs, node.output().shape())) input = broadcast;
  }
  return inputs[0].graph().shallow_copy(node, inputs).output();
}

// A slice reads no indices, and other passes can see through it.
Var gather_as_slice(const Node& node, Var x, Var indices) {
  if (!indices.constant() || indices.constant().count() != 1) return {};
  const int64_t axis = normalize_axis(node.as<opr::Gather>()->axis, x.rank());
  const Dim extent = x.shape()[axis];
  const int64_t index = indices.constant().to_vector<int64_t>()[0];
  // A slice too is checked once its extent is known.
  if (index < -kMaxElements || index > kMaxElements ||
      provably_at_most(extent, index < 0 ? -1 - index : index))
    return {};
  return opr::reshape(opr::slice_axis(x, axis, index < 0 ? extent + index : index, 1), node.output().shape());
}

// The vector that these indices repeat over all other axes of x, as after PyTorch's `expand_as`.
Var indices_of_slices(Var x, Var indices, int64_t axis) {
  if (!indices.node->is<opr::Broadcast>()) return {};
  const Dim count = indices.shape()[axis];
  Dims vector(x.rank(), 1), whole = x.shape();
  vector[axis] = whole[axis] = count;
  const Var stored = opr::with_rank(indices.node->inputs[0], x.rank());
  return stored.shape() == vector && indices.shape() == whole ? opr::reshape(stored, {count}) : Var();
}

Var gather_whole_slices(const Node& node, const Vars& inputs) {
  const int64_t axis = normalize_axis(node.as<opr::GatherElements>()->axis, inputs[0].rank());
  const Var indices = indices_of_slices(inputs[0], inputs[1], axis);
  return indices ? opr::gather(inputs[0], indices, axis) : Var();
}

Var scatter_whole_rows(const Node& node, const Vars& inputs) {
  const auto& param = *node.as<opr::ScatterElements>();
  if (normalize_axis(param.axis, inputs[0].rank()) != 0 || inputs[2].shape() != inputs[1].shape()) return {};
  const Var rows = indices_of_slices(inputs[0], inputs[1], 0);
  return rows ? apply<opr::ScatterND>({.mode = param.mode}, {inputs[0], opr::unsqueeze(rows, {1}), inputs[2]})
              : Var();
}

Var without_empty_parts(const Node& node, Vars parts) {
  const int64_t axis = normalize_axis(node.as<opr::Concat>()->axis, parts[0].rank());
  std::erase_if(parts, [&](Var part) { return part.shape()[axis] == 0; });
  return parts.size() == 1 && parts[0].type() == node.output().type() ? parts[0] : Var();
}

}  // namespace

GraphPtr avoid_copies(const Graph& graph) {
  return rewrite(graph, [](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    if (node.is<opr::Elemwise>()) return read_unbroadcast(node, inputs);
    if (node.is<opr::Gather>()) return gather_as_slice(node, inputs[0], inputs[1]);
    if (node.is<opr::GatherElements>()) return gather_whole_slices(node, inputs);
    if (node.is<opr::ScatterElements>()) return scatter_whole_rows(node, inputs);
    if (node.is<opr::Concat>()) return without_empty_parts(node, inputs);
    return {};
  });
}

}  // namespace graven::passes
