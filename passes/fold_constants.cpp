#include "graph/rewriter.h"
#include "opr/source.h"
#include "passes/passes.h"
#include "runtime/evaluate.h"

namespace graven::passes {
namespace {

// How many elements a result may have beyond those of its inputs.
constexpr int64_t kAllowedGrowth = 4096;

}  // namespace

GraphPtr fold_constants(const Graph& graph) {
  runtime::Evaluator evaluator;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (!node.foldable || node.is<opr::Constant>()) return {};
    Tensors values;
    int64_t growth = 0;
    for (Var input : inputs) {
      if (!input.constant()) return {};
      values.push_back(input.constant());
      growth -= values.back().count();
    }
    for (const TensorType& type : node.output_types) growth += product(type.shape).value();
    if (growth > kAllowedGrowth) return {};

    Vars results;
    for (const Tensor& value : evaluator.run(node, values))
      results.push_back(opr::constant(rewriter.graph(), value));
    return results;
  });
}

}  // namespace graven::passes
