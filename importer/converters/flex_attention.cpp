// Attention whose scores and weights pass through graphs of the model's own, which are inlined.
#include "importer/value_converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/normalization.h"

namespace graven::importer {
namespace {

// Nothing if the graph has a gap.
std::optional<Var> modified(const ValueNode& flex, const std::string& modifier, Var x) {
  if (!flex.node.source().subgraphs.contains(modifier)) return x;
  const Results results = convert_body(flex.scope, flex.node.subgraph(modifier), {x}, flex.scope.target(),
                                       flex.scope.gaps(), flex.node.source().name + "/");
  if (!results) return std::nullopt;
  require(results->size() == 1, "{} must have one output", modifier);
  const Var y = results->front().tensor();
  require(y.dtype() == x.dtype(), "{} gives {}, not {}", modifier, y.dtype(), x.dtype());
  opr::require_shape(y.type(), x.shape(), modifier);
  return y;
}

// The heads of `a` that share one of `b` are the rows of a single matrix.
Var matmul_by_heads(Var a, Var b, const opr::MatMul::Param& param = {}) {
  const Dims& shape = a.shape();
  const Dim heads = b.shape()[1];
  const Var stacked = opr::reshape(a, {shape[0], heads, floor_div(shape[1], heads) * shape[2], shape[3]});
  const Var product = opr::matmul(stacked, opr::cast(b, a.dtype()), param);
  return opr::reshape(product, {shape[0], shape[1], shape[2], product.shape()[3]});
}

Results flex_attention(const ValueNode& flex) {
  NodeContext& node = flex.node;
  for (size_t index = 0; index < 3; ++index) opr::require_rank(node.input(index).type(), 4, 4, "Q, K or V");
  if (node.source().subgraphs.empty())
    return Values{node.convert_as("Attention", {node.input(0), node.input(1), node.input(2)})};

  const Var q = float16_to_float32(node.input(0));
  const std::optional<double> scale = node.attribute<double>("scale");
  const Var scaled =
      scale ? q * *scale : q / opr::sqrt(opr::dim_values(node.graph(), {q.shape()[3]}, {}, q.dtype()));
  const Var scores = matmul_by_heads(scaled, node.input(1), {.transpose_b = true});
  const std::optional<Var> logits =
      modified(flex, "score_mod", opr::cast(scores, node.dtype("softmax_precision", q.dtype())));
  const std::optional<Var> weights =
      logits ? modified(flex, "prob_mod", opr::softmax(*logits)) : std::nullopt;
  if (!weights) return std::nullopt;
  return Values{
      opr::cast(matmul_by_heads(opr::cast(*weights, q.dtype()), node.input(2)), node.input(0).dtype())};
}

}  // namespace

ValueConverters flex_attention_converters() {
  return {{"ai.onnx.preview.FlexAttention", flex_attention}};
}

}  // namespace graven::importer
