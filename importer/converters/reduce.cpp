#include "opr/reduce.h"

#include "importer/converters/norm.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

using schema::ReduceMode;
using enum ElemwiseMode;

// Keeps the reduced axes.
using Reduction = Var (*)(Var x, const Axes& axes);

Var sum_of_magnitudes(Var x, const Axes& axes) {
  return opr::sum(opr::elemwise(Abs, {x}), axes, true);
}

Var sum_of_squares(Var x, const Axes& axes) {
  return opr::sum(x * x, axes, true);
}

Var length(Var x, const Axes& axes) {
  const Var scale = scale_for_norm(x, axes);
  return opr::sqrt(sum_of_squares(x * scale, axes)) / scale;
}

Var log_sum(Var x, const Axes& axes) {
  return opr::log(opr::sum(x, axes, true));
}

// Taking the maximum out prevents overflow, unless that is itself infinite.
Var log_sum_exp(Var x, const Axes& axes) {
  const Var largest = opr::reduce(ReduceMode::Max, x, axes, true);
  const Var shift = opr::where(opr::elemwise(Less, {opr::elemwise(Abs, {largest}), INFINITY}), largest, 0.0);
  return log_sum(opr::exp(x - shift), axes) + shift;
}

// For a reduction that integers lack, or whose steps overflow float16.
template <Reduction kReduction>
Var widened(Var x, const Axes& axes) {
  const DType wide = size_of(x.dtype()) < 4 || x.dtype() == DType::Float32 ? DType::Float32 : DType::Float64;
  return opr::cast(kReduction(opr::cast(x, wide), axes), x.dtype());
}

Axes reduced_axes(NodeContext& node) {
  const bool empty_means_none = node.flag("noop_with_empty_axes");
  const Axes axes = node.integers_or_input("axes", 1).value_or(Axes());
  return axes.empty() && !empty_means_none ? all_axes(node.input(0).rank()) : axes;
}

template <Reduction kReduction>
Vars composite(NodeContext& node) {
  const Axes axes = reduced_axes(node);
  const Var y = kReduction(node.input(0), axes);
  return {node.flag("keepdims", true) ? y : opr::squeeze(y, axes)};
}

template <ReduceMode kMode>
Vars reduce(NodeContext& node) {
  return {opr::reduce(kMode, node.input(0), reduced_axes(node), node.flag("keepdims", true))};
}

// ONNX leaves the mean of no elements open. PyTorch's export of an EmbeddingBag relies on ONNX Runtime's 0.
Vars mean(NodeContext& node) {
  const Var x = node.input(0), y = reduce<ReduceMode::Mean>(node)[0];
  if (!x.node->is<opr::Gather>()) return {y};
  Dim count = 1;
  for (const int64_t axis : reduced_axes(node)) count = count * x.shape()[normalize_axis(axis, x.rank())];
  if (count.lowest() > 0) return {y};
  return {opr::where(opr::elemwise(Less, {0.0, opr::dim_values(x.graph(), {count}, {})}), y, 0.0)};
}

Axes spatial_axes(Var x) {
  opr::require_rank(x.type(), 2, kMaxRank, "the input");
  const Axes axes = all_axes(x.rank());
  return {axes.begin() + 2, axes.end()};
}

template <ReduceMode kMode>
Vars global_pool(NodeContext& node) {
  return {opr::reduce(kMode, node.input(0), spatial_axes(node.input(0)), true)};
}

Vars global_lp_pool(NodeContext& node) {
  const Var x = node.input(0);
  const auto p = static_cast<double>(node.integer("p", 2));
  const Var total = opr::sum(opr::elemwise(Power, {opr::elemwise(Abs, {x}), p}), spatial_axes(x), true);
  return {opr::elemwise(Power, {total, 1 / p})};
}

}  // namespace

Var scale_for_norm(Var x, const Axes& axes) {
  const bool is_double = x.dtype() == DType::Float64;
  const double extreme = is_double ? 0x1p400 : 0x1p40, factor = is_double ? 0x1p700 : 0x1p90;
  const Var largest = opr::reduce(ReduceMode::Max, opr::elemwise(Abs, {x}), axes, true);
  const Var unless_huge =
      opr::where(opr::elemwise(Less, {largest, 1 / extreme}), opr::scalar_like(x, factor), 1.0);
  return opr::where(opr::elemwise(Less, {extreme, largest}), 1 / factor, unless_huge);
}

Converters reduce_converters() {
  return {
      {"GlobalAveragePool", global_pool<ReduceMode::Mean>},
      {"GlobalLpPool", in_float32<global_lp_pool>},
      {"GlobalMaxPool", global_pool<ReduceMode::Max>},
      {"ReduceL1", composite<sum_of_magnitudes>},
      {"ReduceL2", composite<widened<length>>},
      {"ReduceLogSum", composite<widened<log_sum>>},
      {"ReduceLogSumExp", composite<widened<log_sum_exp>>},
      {"ReduceMax", reduce<ReduceMode::Max>},
      {"ReduceMean", mean},
      {"ReduceMin", reduce<ReduceMode::Min>},
      {"ReduceProd", reduce<ReduceMode::Product>},
      {"ReduceSum", reduce<ReduceMode::Sum>},
      {"ReduceSumSquare", in_float32<composite<sum_of_squares>>},
  };
}

}  // namespace graven::importer
