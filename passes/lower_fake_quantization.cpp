#include <algorithm>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/fake_quantization.h"
#include "opr/layout.h"
#include "opr/quantization.h"
#include "passes/passes.h"
#include "runtime/evaluate.h"

namespace graven::passes {
namespace {

// The 8-bit type that holds these levels and zero points.
std::optional<DType> type_for(const schema::LevelsParam& levels, const std::vector<double>& zero_points) {
  for (const DType dtype : {DType::Int8, DType::UInt8}) {
    const auto is_quantized_value = [&](double x) {
      return x == std::rint(x) && x >= lowest_quantized(dtype) && x <= highest_quantized(dtype);
    };
    if (levels.qmin >= lowest_quantized(dtype) && levels.qmax <= highest_quantized(dtype) &&
        std::ranges::all_of(zero_points, is_quantized_value))
      return dtype;
  }
  return std::nullopt;
}

}  // namespace

GraphPtr lower_fake_quantization(const Graph& graph) {
  runtime::Evaluator evaluator;
  return rewrite(graph, [&](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    const bool is_threshold = node.is<opr::TQT>();
    if (!is_threshold && !node.is<opr::FakeQuant>() && !node.is<opr::LSQ>()) return {};
    Var x = inputs[0];
    Var scale = is_threshold ? opr::elemwise(ElemwiseMode::Power, {2.0, inputs[1]}) : inputs[1];
    Var zero_point = is_threshold ? opr::scalar_like(x, 0) : inputs[2];
    if (x.dtype() != DType::Float32 || !scale.node->foldable || !zero_point.node->foldable) return {};
    const auto& levels = node.param.as<schema::LevelsParam>();
    const std::optional<DType> dtype = type_for(levels, evaluator.value_of(zero_point).to_vector<double>());
    const std::vector<double> scales = evaluator.value_of(scale).to_vector<double>();
    if (!dtype || !std::ranges::all_of(scales, [](double step) { return step > 0; })) return {};

    for (Var* parameter : {&scale, &zero_point}) {
      if (product(parameter->shape()) == 1) *parameter = opr::reshape(*parameter, {});
    }
    if (levels.qmax - levels.qmin < 255) {
      const auto value_of = [&](int64_t level) { return (static_cast<double>(level) - zero_point) * scale; };
      x = opr::clip(x, value_of(levels.qmin), value_of(levels.qmax));
    }
    return opr::dequantize(opr::quantize(x, scale, opr::cast(zero_point, *dtype)));
  });
}

}  // namespace graven::passes
