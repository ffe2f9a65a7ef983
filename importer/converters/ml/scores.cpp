#include "importer/converters/ml/scores.h"

#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/normalization.h"
#include "opr/selection.h"
#include "opr/source.h"

namespace graven::importer::ml {

std::vector<double> reals(NodeContext& node, const std::string& name) {
  if (const auto tensor = node.attribute<Tensor>(name + "_as_tensor")) return tensor->to_vector<double>();
  return node.attribute<std::vector<double>>(name).value_or(std::vector<double>());
}

Var vector_of(Graph& graph, const std::vector<double>& values, DType dtype) {
  return opr::cast(opr::constant(graph, Tensor::of({std::ssize(values)}, values)), dtype);
}

Var samples(NodeContext& node) {
  const Var x = node.input(0);
  opr::require_rank(x.type(), 1, 2, "the input");
  return opr::cast(opr::with_rank(x, 2), x.dtype() == DType::Float64 ? x.dtype() : DType::Float32);
}

Var transformed(NodeContext& node, Var scores) {
  using Transform = Var (*)(Var);
  const auto transform = node.choice<Transform>(
      "post_transform", {{"NONE", [](Var x) { return x; }},
                         {"LOGISTIC", [](Var x) { return opr::elemwise(ElemwiseMode::Sigmoid, {x}); }},
                         {"SOFTMAX", [](Var x) { return opr::softmax(x, 1); }}});
  return opr::cast(transform(scores), DType::Float32);
}

Shape class_labels(NodeContext& node, std::string_view name) {
  const Shape labels = node.integers(name);
  require(!labels.empty(), "its class labels must be integers");
  return labels;
}

Vars classified(NodeContext& node, Var scores, const Shape& labels) {
  const Var best = opr::reshape(opr::top_k(scores, 1)[1], {scores.shape()[0]});
  return {opr::gather(opr::constant(node.graph(), Tensor::of({std::ssize(labels)}, labels)), best),
          transformed(node, scores)};
}

}  // namespace graven::importer::ml
