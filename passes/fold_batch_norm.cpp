#include <algorithm>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/normalization.h"
#include "passes/constant_sizes.h"
#include "passes/passes.h"

namespace graven::passes {

GraphPtr fold_batch_norm(const Graph& graph) {
  ConstantSizes sizes;
  return rewrite(graph, [&](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    const auto* param = node.as<opr::BatchNorm>();
    if (param == nullptr || param->mode != schema::BatchNormMode::Inference) return {};
    if (!std::all_of(inputs.begin() + 1, inputs.end(), [](Var input) { return input.node->foldable; }))
      return {};
    // In float16 the scale or the shift alone could overflow where the result does not.
    const Var x = inputs[0];
    if (is_narrow_float(x.dtype())) return {};

    const auto wide = [&](size_t index) { return opr::cast(inputs[index], DType::Float64); };
    const Var scale = wide(1) / opr::sqrt(wide(4) + param->epsilon);
    const Var shift = wide(2) - wide(3) * scale;
    if (!is_moderate_factor(sizes.of(scale))) return {};
    const auto narrow = [&](Var constant) { return opr::cast(constant, x.dtype()); };
    if (is_small_offset(sizes.of(shift))) return x * narrow(scale) + narrow(shift);
    // A mean far above the deviation must go first, or it would take the digits of x with it.
    return (x - narrow(inputs[3])) * narrow(scale) + narrow(inputs[2]);
  });
}

}  // namespace graven::passes
