#include "importer/converters/ml/family.h"
#include "importer/converters/ml/scores.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"

namespace graven::importer::ml {
namespace {

Var linear_scores(NodeContext& node, int64_t count) {
  const Var x = samples(node);
  const std::vector<double> weights = reals(node, "coefficients");
  const std::vector<double> intercepts = reals(node, "intercepts");
  require(count > 0 && std::ssize(weights) % count == 0, "it has {} coefficients for {} scores",
          weights.size(), count);
  require(intercepts.empty() || std::ssize(intercepts) == count, "it has {} intercepts for {} scores",
          intercepts.size(), count);
  const Var w =
      opr::reshape(vector_of(node.graph(), weights, x.dtype()), {count, std::ssize(weights) / count});
  const Var y = opr::matmul(x, w, {.transpose_b = true});
  return intercepts.empty() ? y : y + vector_of(node.graph(), intercepts, x.dtype());
}

Vars linear_regressor(NodeContext& node) {
  return {transformed(node, linear_scores(node, node.integer("targets", 1)))};
}

Vars linear_classifier(NodeContext& node) {
  node.ignore("multi_class");  // It says how the model was trained.
  const Shape labels = class_labels(node, "classlabels_ints");
  return classified(node, linear_scores(node, std::ssize(labels)), labels);
}

}  // namespace

Converters linear_converters() {
  return {{"ai.onnx.ml.LinearClassifier", linear_classifier},
          {"ai.onnx.ml.LinearRegressor", linear_regressor}};
}

}  // namespace graven::importer::ml
