#include <optional>

#include "graph/rewriter.h"
#include "opr/block_quantization.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

// A stretch of one axis. The axis counts from the end, and so is the same one in operands that broadcast.
struct Cut {
  int64_t axis;
  Dim start, size;

  bool operator==(const Cut&) const = default;
  Dim extent_in(Var var) const { return -axis > std::ssize(var.shape()) ? Dim(1) : var.shape().end()[axis]; }
};

// Empty unless the node keeps whole rows, and few enough of them to pay for slicing several operands.
std::optional<Cut> cut_made_by(const Node& node) {
  const auto* param = node.as<opr::Slice>();
  if (param == nullptr) return {};
  const Dims& whole = node.inputs[0].shape();
  std::optional<Cut> cut;
  for (int64_t axis = 0, rank = std::ssize(whole); axis < rank; ++axis) {
    const Dim size = node.output().shape()[axis];
    if (param->steps[axis] != 1) return {};
    if (node.dims[axis] == 0 && size == whole[axis]) continue;
    if (cut || axis == rank - 1 || (size != 1 && !provably_at_most(size * 2, whole[axis]))) return {};
    // Other symbols may come from data, and be unknown where the rows are computed.
    if (symbols_in(Dims{whole[axis], node.dims[axis], size}) != symbols_in(Dims{whole[axis]})) return {};
    cut = {axis - rank, node.dims[axis], size};
  }
  return cut;
}

bool mixes_elements_along(const Node& node, int64_t axis) {
  if (const auto* param = node.as<opr::LayerNorm>()) return -axis <= param->normalized_axes;
  if (const auto* param = node.as<opr::MatMul>()) return param->transpose_a || node.inputs[1].rank() != 2;
  return !node.is<opr::Elemwise>() && !node.is<opr::BlockQuantizedMatMul>();
}

// Whether every element along the cut's axis reads all of this input.
bool is_shared(const Node& node, size_t input, const Cut& cut) {
  const bool is_weight =
      node.is<opr::BlockQuantizedMatMul>() ? input > 0 : node.is<opr::MatMul>() && input == 1;
  return is_weight || cut.extent_in(node.inputs[input]) == 1;
}

bool can_compute_alone(const Node& node, const Cut& cut) {
  const Dim extent = cut.extent_in(node.output());
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (!is_shared(node, input, cut) && cut.extent_in(node.inputs[input]) != extent) return false;
  }
  return extent != 1 && !mixes_elements_along(node, cut.axis);
}

// By node: the cut of its first output that is all its readers want, if it can compute that alone.
std::vector<std::optional<Cut>> find_cuts(const Graph& graph) {
  std::vector<std::optional<Cut>> cuts(graph.nodes().size());
  std::vector<bool> is_read(cuts.size());
  const auto want = [&](Var var, const std::optional<Cut>& cut) {
    const size_t id = var.node->id;
    cuts[id] = var.index == 0 && (!is_read[id] || cuts[id] == cut) ? cut : std::nullopt;
    is_read[id] = true;
  };
  for (const Output& output : graph.outputs()) want(output.var, {});
  for (std::vector<const Node*> rest = graph.live_nodes(); !rest.empty(); rest.pop_back()) {
    const Node& node = *rest.back();
    std::optional<Cut>& cut = cuts[node.id];
    if (cut && !can_compute_alone(node, *cut)) cut.reset();
    for (size_t input = 0; input < node.inputs.size(); ++input)
      want(node.inputs[input], cut && !is_shared(node, input, *cut) ? cut : cut_made_by(node));
  }
  return cuts;
}

}  // namespace

GraphPtr slice_early(const Graph& graph) {
  const std::vector<std::optional<Cut>> cuts = find_cuts(graph);
  Vars parts(cuts.size());  // Of the nodes that have a cut. Their whole copies are left unread.
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, Vars inputs) -> Replacement {
    if (node.is<opr::Slice>()) return parts[node.inputs[0].node->id];
    const std::optional<Cut>& cut = cuts[node.id];
    if (!cut) return {};
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (is_shared(node, index, *cut)) continue;
      const Var part = parts[node.inputs[index].node->id];
      inputs[index] = part ? part : opr::slice_axis(inputs[index], cut->axis, cut->start, cut->size);
    }
    parts[node.id] = rewriter.graph().shallow_copy(node, inputs).output();
    return {};
  });
}

}  // namespace graven::passes
