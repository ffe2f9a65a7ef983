#include "graph/rewriter.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "passes/passes.h"

namespace graven::passes {

GraphPtr lower_variants(const Graph& graph) {
  return rewrite(graph, [](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    if (node.is<opr::StopGradient>()) return inputs[0];
    if (const auto* param = node.as<opr::Convolution3D>()) return apply<opr::Convolution>(*param, inputs);
    if (const auto* param = node.as<opr::Convolution3DBackwardData>())
      return apply<opr::ConvolutionBackwardData>(*param, inputs);
    if (const auto* param = node.as<opr::Convolution3DBackwardFilter>())
      return apply<opr::ConvolutionBackwardFilter>(*param, inputs);
    if (const auto* param = node.as<opr::MaskConvolution>())
      return opr::where(opr::cast(inputs[2], DType::Bool), opr::convolution(inputs[0], inputs[1], *param),
                        0.0);
    return {};
  });
}

}  // namespace graven::passes
