// One wide GEMM takes less time than several narrow ones of the same rows. Its result is then sliced, which
// costs nothing where the parts go into fused loops: the gate of an MLP, or the rotation of queries and keys.
#include <algorithm>
#include <unordered_map>

#include "graph/rewriter.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/source.h"
#include "opr/spelled_out.h"
#include "passes/arrange_decoder.h"
#include "passes/linear_node.h"
#include "passes/passes.h"
#include "passes/readers.h"

namespace graven::passes {
namespace {

using Nodes = std::vector<const Node*>;

bool can_merge(const Rewriter& rewriter, const Node& node) {
  const auto is_own_weight = [&](Var input) { return input.constant() && rewriter.use_count(input) == 1; };
  return is_row_wise(node) && is_float(node.output().dtype()) &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_own_weight) &&
         is_read_by_loops(rewriter, node.output());
}

Nodes siblings_of(const Rewriter& rewriter, const Node& node) {
  Nodes siblings;
  std::ranges::copy_if(rewriter.readers(node.inputs[0]), std::back_inserter(siblings),
                       [&](const Node* other) {
                         return can_merge(rewriter, *other) && other->inputs[0] == node.inputs[0] &&
                                other->inputs.size() == node.inputs.size() &&
                                other->as<opr::MatMul>()->transpose_b == node.as<opr::MatMul>()->transpose_b;
                       });
  return siblings;
}

// The result of each, before its activation.
Vars merged(Rewriter& rewriter, const Nodes& projections, Var rows) {
  const Graph::Scope scope(rewriter.graph(), rewriter.origin_with(projections));
  std::vector<Vars> operands;
  for (const Node* node : projections) {
    Vars& inputs = operands.emplace_back(Vars{rows});
    for (const Var weight : std::span(node->inputs).subspan(1))
      inputs.push_back(opr::constant(rewriter.graph(), weight.constant()));
  }
  const Var all = side_by_side({.transpose_b = projections[0]->as<opr::MatMul>()->transpose_b}, operands);

  Vars parts;
  Dim first = 0;
  for (const Node* node : projections) {
    const Dim columns = node->output().shape().back();
    parts.push_back(opr::slice_axis(all, std::ssize(all.shape()) - 1, first, columns));
    first = first + columns;
  }
  return parts;
}

}  // namespace

GraphPtr merge_projections(const Graph& graph) {
  // A decoder mostly has one row, and its GEMV takes the matrices side by side, along with their gate.
  const bool decodes = has_cache(graph);
  std::unordered_map<const Node*, Var> parts;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (!parts.contains(&node)) {
      const Nodes siblings = !decodes && can_merge(rewriter, node) ? siblings_of(rewriter, node) : Nodes();
      if (siblings.size() < 2) return {};
      const Vars results = merged(rewriter, siblings, inputs[0]);
      for (size_t index = 0; index < siblings.size(); ++index) parts[siblings[index]] = results[index];
    }
    return opr::activate(node.as<opr::MatMul>()->activation, parts.at(&node));
  });
}

}  // namespace graven::passes
