#include "passes/fold_constants.h"

#include <unordered_set>

#include "base/log.h"
#include "graph/rewriter.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/quantization.h"
#include "opr/source.h"
#include "passes/passes.h"
#include "passes/readers.h"
#include "runtime/evaluate.h"

namespace graven::passes {
namespace {

// How many elements a result may have beyond those of its inputs.
constexpr int64_t kAllowedGrowth = 4096;
// How many all the larger results of one pass may have: this many, and so many for each that the model came
// with. They can grow without any one node outgrowing its inputs, as in a chain of Concat(x, -x).
constexpr int64_t kFreeElements = 1 << 24, kElementsPerOriginal = 64;

int64_t elements_of(const Node& node) {
  int64_t count = 0;
  for (const TensorType& type : node.output_types) count += product(type.shape).value();
  return count;
}

// As with tied embeddings. MatMul can read the weight as it is, and folding would store it twice.
bool transposes_a_shared_weight(const Rewriter& rewriter, const Node& node) {
  if (!node.is<opr::Transpose>() || node.output().rank() != 2 || rewriter.use_count(node.inputs[0]) == 1)
    return false;
  const auto reads_as_b = [&](const Node* reader) {
    return reader->is<opr::MatMul>() && !reader->foldable && reader->inputs[1] == node.output();
  };
  return is_read_only_by(rewriter, node.output(), reads_as_b);
}

GraphPtr fold(const Graph& graph, bool keeps_integers) {
  runtime::Evaluator evaluator;
  int64_t budget = kFreeElements + kElementsPerOriginal * graph.original_elements();
  const auto affords = [&](const Node& node) {
    if (elements_of(node) <= kAllowedGrowth) return true;
    if (budget < 0) return false;
    budget -= elements_of(node);
    if (budget < 0)
      log::warning(
          fmt::format("the computed constants have grown too large, so those from {} on are left to run time",
                      describe(node)));
    return budget >= 0;
  };
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (!node.foldable || node.is<opr::Constant>() || transposes_a_shared_weight(rewriter, node)) return {};
    if (keeps_integers && node.is<opr::Dequantize>()) return {};
    Tensors values;
    for (Var input : inputs) {
      if (!input.constant()) return {};
      values.push_back(input.constant());
    }
    if (outgrows(node) || !affords(node)) return {};

    Vars results;
    for (const Tensor& value : evaluator.run(node, values))
      results.push_back(opr::constant(rewriter.graph(), value));
    return results;
  });
}

}  // namespace

bool outgrows(const Node& node) {
  int64_t growth = elements_of(node);
  std::unordered_set<size_t> counted;
  for (Var input : node.inputs) {
    if (counted.insert(input.id()).second) growth -= product(input.shape()).value();
  }
  return growth > kAllowedGrowth;
}

GraphPtr fold_constants(const Graph& graph) {
  return fold(graph, true);
}

GraphPtr fold_all_constants(const Graph& graph) {
  return fold(graph, false);
}

}  // namespace graven::passes
