#include <cmath>

#include "importer/converters/ml/family.h"
#include "importer/converters/ml/scores.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/reduce.h"
#include "opr/source.h"

namespace graven::importer::ml {
namespace {

using enum ElemwiseMode;

Var integers_of(Graph& graph, const Shape& values) {
  return opr::constant(graph, Tensor::of({std::ssize(values)}, values));
}

Vars array_feature_extractor(NodeContext& node) {
  const Var x = node.input(0);
  opr::require_rank(x.type(), 1, kMaxRank, "the input");
  return {opr::gather(x.rank() == 1 ? opr::with_rank(x, 2) : x, node.list("indices", 1), -1)};
}

Vars binarizer(NodeContext& node) {
  const Var x = node.input(0);
  return {opr::cast(opr::elemwise(Less, {node.real("threshold", 0), x}), x.dtype())};
}

Vars imputer(NodeContext& node) {
  const Var x = node.input(0);
  const double missing = node.real("replaced_value_float", 0);
  const Var missing_integer = integers_of(node.graph(), {node.integer("replaced_value_int64", 0)});
  if (!is_float(x.dtype())) {
    const Var values = integers_of(node.graph(), node.required<Shape>("imputed_value_int64s"));
    return {opr::where(opr::elemwise(Equal, {opr::cast(x, DType::Int64), missing_integer}),
                       opr::cast(values, x.dtype()), x)};
  }
  const Var values =
      vector_of(node.graph(), node.required<std::vector<double>>("imputed_value_floats"), x.dtype());
  if (std::isnan(missing)) return {opr::where(opr::elemwise(Equal, {x, x}), x, values)};
  return {opr::where(opr::elemwise(Equal, {x, missing}), values, x)};
}

// A row whose norm is 0 stays as it is.
Vars normalizer(NodeContext& node) {
  using Norm = Var (*)(Var);
  const auto norm_of = node.choice<Norm>(
      "norm", {{"MAX", [](Var x) { return opr::reduce(schema::ReduceMode::Max, x, {-1}, true); }},
               {"L1", [](Var x) { return opr::sum(opr::elemwise(Abs, {x}), {-1}, true); }},
               {"L2", [](Var x) { return opr::sqrt(opr::sum(x * x, {-1}, true)); }}});
  const Var x = opr::cast(node.input(0), DType::Float32);
  const Var norm = norm_of(x);
  return {x / opr::where(opr::elemwise(Equal, {norm, 0.0}), 1.0, norm)};
}

Vars one_hot_encoder(NodeContext& node) {
  require(node.flag("zeros", true), "an unknown category must give zeros");
  const Shape categories = node.integers("cats_int64s");
  require(!categories.empty(), "its categories must be integers");
  const Var x = opr::unsqueeze(opr::cast(node.input(0), DType::Int64), {-1});
  return {opr::cast(opr::elemwise(Equal, {x, integers_of(node.graph(), categories)}), DType::Float32)};
}

Vars scaler(NodeContext& node) {
  Var x = node.input(0);
  if (x.dtype() != DType::Float64) x = opr::cast(x, DType::Float32);
  const auto each = [&](std::string_view name) {
    return vector_of(node.graph(), node.required<std::vector<double>>(name), x.dtype());
  };
  return {opr::cast((x - each("offset")) * each("scale"), DType::Float32)};
}

}  // namespace

Converters feature_converters() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor},
      {"ai.onnx.ml.Binarizer", binarizer},
      {"ai.onnx.ml.Imputer", imputer},
      {"ai.onnx.ml.Normalizer", normalizer},
      {"ai.onnx.ml.OneHotEncoder", one_hot_encoder},
      {"ai.onnx.ml.Scaler", scaler},
  };
}

}  // namespace graven::importer::ml
