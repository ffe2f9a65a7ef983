// A block-quantised matrix is dequantised by gathering all of its rows. Its readers can do without that.
#include <optional>

#include "graph/rewriter.h"
#include "opr/block_quantization.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/spelled_out.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

// The matrix that `value` is, or with `is_transposed` the transpose of.
std::optional<opr::BlockQuantizedMatrix> matrix_behind(Var value, bool is_transposed) {
  for (; value.node->is<opr::Transpose>() && value.rank() == 2; value = value.node->inputs[0]) {
    if (value.node->as<opr::Transpose>()->permutation[0] == 1) is_transposed = !is_transposed;
  }
  const auto* format = value.node->as<opr::BlockQuantizedGather>();
  if (format == nullptr || is_transposed) return std::nullopt;
  const Vars& inputs = value.node->inputs;
  const bool has_all_rows = inputs[0].node->is<opr::Iota>() && inputs[0].shape()[0] == inputs[1].shape()[0];
  if (!has_all_rows) return std::nullopt;
  return opr::BlockQuantizedMatrix{*format, inputs[1], inputs[2], inputs.size() > 3 ? inputs[3] : Var()};
}

Var packed_matmul(const opr::MatMul::Param& param, const Vars& inputs) {
  const auto w = matrix_behind(inputs[1], !param.transpose_b);
  if (!w || param.transpose_a) return {};
  const Var y = opr::block_quantized_matmul(inputs[0], *w, inputs[1].shape()[param.transpose_b ? 1 : 0]);
  return opr::with_epilogue(y, inputs, param.activation);
}

Var packed_gather(const opr::Gather::Param& param, const Vars& inputs) {
  const auto w = matrix_behind(inputs[0], false);
  return w && param.axis == 0 ? opr::block_quantized_gather(*w, inputs[1], inputs[0].shape()[1]) : Var();
}

}  // namespace

GraphPtr keep_weights_packed(const Graph& graph) {
  return rewrite(graph, [](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    if (const auto* param = node.as<opr::MatMul>()) return packed_matmul(*param, inputs);
    if (const auto* param = node.as<opr::Gather>()) return packed_gather(*param, inputs);
    return {};
  });
}

}  // namespace graven::passes
