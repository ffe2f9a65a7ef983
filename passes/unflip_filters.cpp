#include "graph/rewriter.h"
#include "opr/convolution.h"
#include "opr/movement.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

Var flipped(Var w, schema::Format format) {
  const int64_t first = format == schema::Format::NHWC ? 1 : 2;
  for (int64_t axis = first; axis < first + std::ssize(w.shape()) - 2; ++axis)
    w = opr::slice_axis(w, axis, w.shape()[axis] - 1, w.shape()[axis], -1);
  return w;
}

}  // namespace

GraphPtr unflip_filters(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    const bool reads_first = node.is<opr::ConvolutionBackwardData>();
    const bool gives_filter = node.is<opr::ConvolutionBackwardFilter>();
    if (!reads_first && !gives_filter && !node.is<opr::Convolution>() && !node.is<opr::ConvBias>()) return {};
    auto param = node.param.as<schema::ConvolutionParam>();
    if (param.mode != schema::ConvolutionMode::Convolution) return {};

    param.mode = schema::ConvolutionMode::CrossCorrelation;
    NodeSpec plain{node.type, param, inputs, node.dims, {}, node.origin};
    Var& w = plain.inputs[reads_first ? 0 : 1];
    if (!gives_filter) w = flipped(w, param.format);
    const Var result = rewriter.graph().add(std::move(plain)).output();
    return gives_filter ? flipped(result, param.format) : result;
  });
}

}  // namespace graven::passes
