// A GPU's fastest GEMMs store whole vectors of 8 channels. A vocabulary or a detector's classes seldom make
// those, so they get filters of zeros, whose results the next fused loop leaves out.
#include <algorithm>

#include "graph/rewriter.h"
#include "opr/movement.h"
#include "opr/source.h"
#include "passes/linear_node.h"
#include "passes/passes.h"
#include "passes/readers.h"
#include "runtime/evaluate.h"
#include "schema/convolution.h"
#include "schema/matmul.h"

namespace graven::passes {
namespace {

constexpr int64_t kChannelsPerVector = 8;

// Whether all that it lacks for those GEMMs is the count of its results.
bool wants_padding(const Node& node, ChannelAxes axes) {
  const Var weight = node.inputs[1];
  const bool is_dense = is_row_wise(node) || (node.param.is<schema::ConvolutionParam>() &&
                                              node.param.as<schema::ConvolutionParam>().groups == 1);
  if (!is_dense || !is_narrow_float(weight.dtype()) || axes.result + 1 != node.output().rank()) return false;
  if (!weight.constant() || node.inputs.size() > 3) return false;
  const int64_t outputs = weight.shape()[axes.weight].value();
  const int64_t inputs = weight.shape()[axes.weight == 0 ? weight.rank() - 1 : 0].value();
  if (node.inputs.size() == 3) {
    const Var bias = node.inputs[2];
    if (!bias.constant() || bias.rank() == 0 || bias.shape().back() != outputs) return false;
  }
  return outputs % kChannelsPerVector != 0 && inputs % kChannelsPerVector == 0;
}

Var with_zeros(runtime::Evaluator& evaluator, Var constant, size_t axis) {
  const int64_t extent = constant.shape()[axis].value();
  const Dims none(constant.rank(), 0);
  Dims after = none;
  after[axis] = round_up(extent, kChannelsPerVector) - extent;
  return opr::constant(constant.graph(), evaluator.value_of(opr::pad(constant, none, after)));
}

}  // namespace

GraphPtr pad_channels(const Graph& graph) {
  runtime::Evaluator evaluator;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, Vars inputs) -> Replacement {
    const std::optional<ChannelAxes> axes = channel_axes(node);
    if (!axes || !wants_padding(node, *axes)) return {};
    // Otherwise the weight would be stored twice.
    const auto ends_in_loops = [&](const Node* reader) {
      return is_read_by_loops(rewriter, reader->output());
    };
    if (!std::ranges::all_of(rewriter.readers(node.inputs[1]), ends_in_loops)) return {};
    inputs[1] = with_zeros(evaluator, inputs[1], axes->weight);
    if (inputs.size() == 3) inputs[2] = with_zeros(evaluator, inputs[2], inputs[2].rank() - 1);
    return opr::slice_axis(rewriter.graph().shallow_copy(node, inputs).output(),
                           static_cast<int64_t>(axes->result), 0, node.output().shape().back());
  });
}

}  // namespace graven::passes
