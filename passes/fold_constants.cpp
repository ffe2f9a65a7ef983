#include "passes/fold_constants.h"

#include "graph/rewriter.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/quantization.h"
#include "opr/source.h"
#include "passes/passes.h"
#include "runtime/evaluate.h"

namespace graven::passes {
namespace {

// How many elements a result may have beyond those of its inputs.
constexpr int64_t kAllowedGrowth = 4096;
// How many all results may have: this many, and so many for each that the graph stores.
constexpr int64_t kFreeElements = 1 << 24, kElementsPerStored = 64;

int64_t elements_of(const Node& node) {
  int64_t count = 0;
  for (const TensorType& type : node.output_types) count += product(type.shape).value();
  return count;
}

// Results can grow without any one node outgrowing its inputs, as in a chain of Concat(x, -x).
bool would_make_too_much(const Graph& graph) {
  std::vector<bool> is_made(graph.nodes().size());
  int64_t stored = 0;
  int64_t made = 0;
  for (const Node* node : graph.live_nodes()) {
    if (!node->foldable) continue;
    const bool is_stored = node->is<opr::Constant>();
    const auto is_known = [&](Var input) { return is_made[input.node->id]; };
    is_made[node->id] = is_stored || (std::ranges::all_of(node->inputs, is_known) && !outgrows(*node));
    if (is_made[node->id]) (is_stored ? stored : made) += elements_of(*node);
  }
  return (made - kFreeElements) / kElementsPerStored > stored;
}

// As with tied embeddings. MatMul can read the weight as it is, and folding would store it twice.
bool transposes_a_shared_weight(const Rewriter& rewriter, const Node& node) {
  if (!node.is<opr::Transpose>() || node.output().rank() != 2 || rewriter.use_count(node.inputs[0]) == 1)
    return false;
  const auto reads_as_b = [&](const Node* reader) {
    return reader->is<opr::MatMul>() && !reader->foldable && reader->inputs[1] == node.output();
  };
  return std::ranges::count_if(rewriter.readers(node.output()), reads_as_b) ==
         rewriter.use_count(node.output());
}

GraphPtr fold(const Graph& graph, bool keeps_integers) {
  runtime::Evaluator evaluator;
  const bool only_small = would_make_too_much(graph);
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (!node.foldable || node.is<opr::Constant>() || transposes_a_shared_weight(rewriter, node)) return {};
    if (keeps_integers && node.is<opr::Dequantize>()) return {};
    Tensors values;
    for (Var input : inputs) {
      if (!input.constant()) return {};
      values.push_back(input.constant());
    }
    if (outgrows(node) || (only_small && elements_of(node) > kAllowedGrowth)) return {};

    Vars results;
    for (const Tensor& value : evaluator.run(node, values))
      results.push_back(opr::constant(rewriter.graph(), value));
    return results;
  });
}

}  // namespace

bool outgrows(const Node& node) {
  int64_t growth = elements_of(node);
  for (Var input : node.inputs) growth -= product(input.shape()).value();
  return growth > kAllowedGrowth;
}

GraphPtr fold_constants(const Graph& graph) {
  return fold(graph, true);
}

GraphPtr fold_all_constants(const Graph& graph) {
  return fold(graph, false);
}

}  // namespace graven::passes
