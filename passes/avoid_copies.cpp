#include "graph/rewriter.h"
#include "opr/attention.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "passes/formula.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

// Whether it provably broadcasts to the shape, so that no check at run time is lost with a Broadcast.
bool fits(Var x, const Dims& shape) {
  return std::ranges::equal(x.shape(), std::span(shape).last(x.rank()),
                            [](Dim extent, Dim wanted) { return extent == 1 || extent == wanted; });
}

// The smaller variable that x repeats, or else x.
Var before_broadcast(Var x) {
  if (x.node->is<opr::Broadcast>()) return fits(x.node->inputs[0], x.shape()) ? x.node->inputs[0] : x;
  const Tensor& mask = x.constant();
  if (!mask || mask.dtype() != DType::Bool || mask.count() < 2) return x;
  const Bytes flags = mask.bytes();
  if (std::ranges::count(flags, flags[0]) != mask.count()) return x;
  return opr::filled(x.graph(), DType::Bool, flags[0] == std::byte{} ? 0 : 1);
}

// Computes each value once, and repeats the results if the other operands do not.
Var broadcast_last(const Node& node, Vars inputs) {
  const Dims& shape = node.output().shape();
  if (!std::ranges::all_of(inputs, [&](Var input) { return fits(input, shape); })) return {};
  std::ranges::transform(inputs, inputs.begin(), before_broadcast);
  return opr::broadcast_to(inputs[0].graph().shallow_copy(node, inputs).output(), shape);
}

// `position >= 0`, which always holds. A mask gets its axis of queries by it.
bool tests_position_for_sign(const Node& node, const Vars& inputs) {
  if (node.as<opr::Elemwise>()->mode != ElemwiseMode::LessEqual || scalar_of(inputs[0]) != 0) return false;
  Var positions = inputs[1];
  while (positions.node->is<opr::Reshape>()) positions = positions.node->inputs[0];
  return positions.node->is<opr::Iota>() && positions.dtype() == DType::Int64;
}

Var elemwise_without_copies(const Node& node, const Vars& inputs) {
  return tests_position_for_sign(node, inputs)
             ? opr::filled(inputs[0].graph(), DType::Bool, 1, node.output().shape())
             : broadcast_last(node, inputs);
}

Var with_smallest_bias(const Node& attention, Vars inputs) {
  if (!opr::Attention::has_bias(inputs.size())) return {};
  inputs.back() = opr::with_rank(before_broadcast(inputs.back()), inputs.back().rank());
  return inputs[0].graph().shallow_copy(attention, inputs).output();
}

// A MatMul repeats its matrices by itself. One without weights may yet become Attention, which does not.
Var with_fewest_matrices(const Node& matmul, Vars inputs) {
  if (!inputs[0].node->foldable && !inputs[1].node->foldable) return {};
  const Dims& shape = matmul.output().shape();
  for (const size_t side : {0, 1}) {
    const Var once = opr::with_rank(before_broadcast(inputs[side]), inputs[side].rank());
    const Dims& other = inputs[1 - side].shape();
    const bool other_has_batch =
        other.size() == shape.size() && std::equal(shape.begin(), shape.end() - 2, other.begin());
    if (other_has_batch &&
        std::ranges::equal(std::span(once.shape()).last(2), std::span(inputs[side].shape()).last(2)))
      inputs[side] = once;
  }
  return inputs[0].graph().shallow_copy(matmul, inputs).output();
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
    if (node.is<opr::Elemwise>()) return elemwise_without_copies(node, inputs);
    if (node.is<opr::Cast>()) return broadcast_last(node, inputs);
    if (node.is<opr::Broadcast>()) return opr::broadcast_to(before_broadcast(inputs[0]), node.dims);
    if (node.is<opr::Attention>()) return with_smallest_bias(node, inputs);
    if (node.is<opr::MatMul>()) return with_fewest_matrices(node, inputs);
    if (node.is<opr::Gather>()) return gather_as_slice(node, inputs[0], inputs[1]);
    if (node.is<opr::GatherElements>()) return gather_whole_slices(node, inputs);
    if (node.is<opr::ScatterElements>()) return scatter_whole_rows(node, inputs);
    if (node.is<opr::Concat>()) return without_empty_parts(node, inputs);
    return {};
  });
}

}  // namespace graven::passes
