#include <algorithm>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/normalization.h"
#include "passes/passes.h"

namespace graven::passes {

GraphPtr fold_batch_norm(const Graph& graph) {
  return rewrite(graph, [](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    const auto* param = node.as<opr::BatchNorm>();
    if (param == nullptr || param->mode != schema::BatchNormMode::Inference) return {};
    if (!std::all_of(inputs.begin() + 1, inputs.end(), [](Var input) { return input.node->foldable; }))
      return {};
    // In float16 the scale or the shift alone could overflow where the result does not.
    const Var x = inputs[0];
    if (x.dtype() == DType::Float16) return {};

    const auto wide = [&](size_t index) { return opr::cast(inputs[index], DType::Float64); };
    const Var scale = wide(1) / opr::sqrt(wide(4) + param->epsilon);
    const Var shift = wide(2) - wide(3) * scale;
    return x * opr::cast(scale, x.dtype()) + opr::cast(shift, x.dtype());
  });
}

}  // namespace graven::passes
