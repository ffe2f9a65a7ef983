#include <unordered_set>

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
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (!node.foldable || node.is<opr::Constant>() || transposes_a_shared_weight(rewriter, node)) return {};
    if (keeps_integers && node.is<opr::Dequantize>()) return {};
    Tensors values;
    int64_t growth = 0;
    std::unordered_set<const Storage*> counted;  // Or a chain of Concat(x, x) would double at each step.
    for (Var input : inputs) {
      if (!input.constant()) return {};
      values.push_back(input.constant());
      if (counted.insert(values.back().storage().get()).second) growth -= values.back().count();
    }
    for (const TensorType& type : node.output_types) growth += product(type.shape).value();
    if (growth > kAllowedGrowth) return {};

    Vars results;
    for (const Tensor& value : evaluator.run(node, values))
      results.push_back(opr::constant(rewriter.graph(), value));
    return results;
  });
}

}  // namespace

GraphPtr fold_constants(const Graph& graph) {
  return fold(graph, true);
}

GraphPtr fold_all_constants(const Graph& graph) {
  return fold(graph, false);
}

}  // namespace graven::passes
