#include "passes/load_time/widen_rare_dtypes.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/reduce.h"
#include "passes/load_time/widen_float16.h"

namespace graven::passes::load_time {
namespace {

using enum ElemwiseMode;
using schema::ReduceMode;

bool is_rare_integer(Var var) {
  return is_rare(var.dtype()) && is_integer(var.dtype());
}

bool lacks_kernel(const Node& node, const dnn::Device& device) {
  if (std::ranges::none_of(node.inputs, is_rare_integer)) return false;
  bool has_rows = false;
  for (const dnn::Algorithm& algorithm : device.algorithms()) {
    if (algorithm.op != node.type->name) continue;
    if (algorithm.takes_rare_dtypes || algorithm.is_callers) return false;
    has_rows = true;
  }
  return has_rows;
}

// Spreads the values over all of int64 in their order, so that the extremes of no elements come out right
// too.
Var extreme_in_int64(const opr::Reduce::Param& param, Var x) {
  const auto unused_bits = static_cast<double>(64 - row_of(x.dtype()).bits);
  const double sign_bit = is_unsigned(x.dtype()) ? -0x1p63 : 0;
  const Var spread = opr::elemwise(ShiftLeft, {opr::cast(x, DType::Int64), unused_bits});
  const Var extreme = apply<opr::Reduce>(param, {opr::elemwise(Xor, {spread, sign_bit})});
  return opr::cast(opr::elemwise(ShiftRight, {opr::elemwise(Xor, {extreme, sign_bit}), unused_bits}),
                   x.dtype());
}

// The sum may have the top bit set, so it is divided as a uint64.
Var mean_of_uint64(const opr::Reduce::Param& param, Var x) {
  Dim count = 1;
  for (int64_t axis : param.axes) count = count * x.shape()[axis];
  const Var sum = opr::sum(opr::cast(x, DType::Int64), param.axes, param.keep_dims);
  return opr::cast(sum, DType::UInt64) / opr::dim_values(x.graph(), {count}, {}, DType::UInt64);
}

// Sums and products have the same low bits in any wider type.
Replacement in_int64(Graph& graph, const Node& node, Vars inputs) {
  if (const auto* param = node.as<opr::Reduce>()) {
    if (param->mode == ReduceMode::Max || param->mode == ReduceMode::Min)
      return extreme_in_int64(*param, inputs[0]);
    if (param->mode == ReduceMode::Mean && inputs[0].dtype() == DType::UInt64)
      return mean_of_uint64(*param, inputs[0]);
  }
  for (Var& input : inputs) {
    if (is_rare_integer(input)) input = opr::cast(input, DType::Int64);
  }
  Vars outputs = graph.shallow_copy(node, inputs).outputs();
  for (Var& output : outputs) output = opr::cast(output, node.output(output.index).dtype());
  return outputs;
}

}  // namespace

std::vector<GraphPtr> widen_rare_dtypes(std::vector<GraphPtr> graphs, const dnn::Device& device) {
  graphs = widen_float16(std::move(graphs), device, DType::BFloat16);
  const auto needs_widening = [&](const Node* node) { return lacks_kernel(*node, device); };
  for (GraphPtr& graph : graphs) {
    if (std::ranges::none_of(live_nodes_with_bodies(*graph), needs_widening)) continue;
    graph = rewrite_with_bodies(*graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) {
      return needs_widening(&node) ? in_int64(rewriter.graph(), node, inputs) : Replacement();
    });
  }
  return graphs;
}

}  // namespace graven::passes::load_time
