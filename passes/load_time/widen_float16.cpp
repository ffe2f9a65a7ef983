#include "passes/load_time/widen_float16.h"

#include <algorithm>
#include <map>

#include "graph/rewriter.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/table.h"
#include "passes/load_time/cast_back.h"
#include "schema/indexing.h"

namespace graven::passes::load_time {
namespace {

// Its kernels round to the stored type after each update, so that a sum of many ones would stop growing.
bool accumulates_in_place(const Node& node) {
  if (!node.param.is<schema::ScatterParam>()) return false;
  const schema::ScatterMode mode = node.param.as<schema::ScatterParam>().mode;
  return mode == schema::ScatterMode::Add || mode == schema::ScatterMode::Multiply;
}

// The CPU has rows for any dtype too, but calculates with none of 16 bits.
bool has_narrow_kernels(const Node& node, DType narrow, const dnn::Device& device) {
  if (device.is_host() || accumulates_in_place(node)) return false;
  return !is_rare(narrow) || std::ranges::all_of(device.algorithms(), [&](const dnn::Algorithm& row) {
    return row.op != node.type->name || row.takes_rare_dtypes;
  });
}

// Another operator's kernels may take nothing but the narrow type.
bool can_widen(const Node& node, DType narrow, const dnn::Device& device) {
  return std::ranges::count(node.inputs, narrow, &Var::dtype) > 0 && node.type->role != Role::Update &&
         node.bodies.empty() && !node.is<opr::BitCast>() &&
         opr::OperatorTable::builtin().find(node.type->name) == node.type &&
         !has_narrow_kernels(node, narrow, device);
}

GraphPtr widen(const Graph& graph, DType narrow, const dnn::Device& device) {
  std::map<size_t, Var> wide;  // By the id of the narrow variable that each stands for.
  return rewrite(graph, [&](Rewriter&, const Node& node, Vars inputs) -> Replacement {
    if (!can_widen(node, narrow, device)) return {};
    const bool is_stored_narrow = inputs[0].constant() || !wide.contains(inputs[0].id());
    // Whoever reads a weight looks for its cast, which must come before any move.
    const bool moves_variable =
        (node.type->traits.only_moves || node.is<opr::Broadcast>()) && !node.inputs[0].node->foldable;
    if (device.is_host() && is_stored_narrow && (node.type->only_selects(node.param) || moves_variable))
      return {};
    for (Var& input : inputs) {
      if (input.dtype() != narrow) continue;
      Var& known = wide[input.id()];
      if (!known) known = opr::cast(input, DType::Float32);
      input = known;
    }
    if (node.is<opr::Cast>()) return opr::cast(inputs[0], node.output().dtype());
    return copy_and_cast_back(node, inputs, wide);
  });
}

}  // namespace

std::vector<GraphPtr> widen_float16(std::vector<GraphPtr> graphs, const dnn::Device& device, DType narrow) {
  const auto is_narrow = [&](const Node* node) { return can_widen(*node, narrow, device); };
  for (GraphPtr& graph : graphs) {
    if (std::ranges::none_of(live_nodes_with_bodies(*graph), is_narrow)) continue;
    graph = in_all_bodies(*graph, [&](const Graph& each) { return widen(each, narrow, device); });
  }
  return graphs;
}

}  // namespace graven::passes::load_time
