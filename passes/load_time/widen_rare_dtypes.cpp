#include "passes/load_time/widen_rare_dtypes.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/reduce.h"
#include "passes/load_time/widen_float16.h"

namespace graven::passes::load_time {
namespace {

using enum ElemwiseMode;
using schema::ReduceMode;

// Every other operator that takes rare integers has a kernel for them on each device.
bool needs_widening(const Node* node) {
  if (!node->is<opr::Reduce>() && !node->is<opr::MatMul>()) return false;
  return is_rare(node->output().dtype()) && is_integer(node->output().dtype());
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
  for (Var& input : inputs) input = opr::cast(input, DType::Int64);
  return opr::cast(graph.shallow_copy(node, inputs).output(), node.output().dtype());
}

}  // namespace

std::vector<GraphPtr> widen_rare_dtypes(std::vector<GraphPtr> graphs, const dnn::Device& device) {
  graphs = widen_float16(std::move(graphs), device, DType::BFloat16);
  for (GraphPtr& graph : graphs) {
    if (std::ranges::none_of(live_nodes_with_bodies(*graph), needs_widening)) continue;
    graph = rewrite_with_bodies(*graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) {
      return needs_widening(&node) ? in_int64(rewriter.graph(), node, inputs) : Replacement();
    });
  }
  return graphs;
}

}  // namespace graven::passes::load_time
