#include "passes/load_time/widen_float16.h"

#include <algorithm>
#include <map>

#include "graph/rewriter.h"
#include "opr/layout.h"
#include "opr/source.h"
#include "opr/table.h"

namespace graven::passes::load_time {
namespace {

bool is_half(Var var) {
  return var.dtype() == DType::Float16;
}

// Another operator's kernels may take nothing but float16.
bool can_widen(const Node& node) {
  return std::ranges::any_of(node.inputs, is_half) && node.type->role != Role::Update &&
         opr::OperatorTable::builtin().find(node.type->name) == node.type;
}

using WideWeights = std::map<std::pair<const Storage*, int64_t>, Tensor>;  // By storage and count.

Tensor widened(const Tensor& value, const dnn::Device& host, WideWeights& known) {
  Tensor& wide = known[{value.storage().get(), value.count()}];
  if (wide) return wide.reshaped(value.shape());
  const TensorDesc desc{DType::Float32, value.shape()};
  const Buffer buffer = host.allocate_within_budget(desc.bytes(), "a float16 weight as float32");
  const auto* halves = reinterpret_cast<const Half*>(value.data());
  std::transform(halves, halves + value.count(), reinterpret_cast<float*>(buffer.get()),
                 convert<float, Half>);
  wide = {desc, buffer};
  return wide;
}

GraphPtr widen(GraphPtr graph, const dnn::Device& host, WideWeights& weights) {
  if (std::ranges::none_of(graph->nodes(), can_widen)) return graph;
  std::map<size_t, Var> wide;  // By the id of the float16 variable that each stands for.
  return rewrite(*graph, [&](Rewriter& rewriter, const Node& node, Vars inputs) -> Replacement {
    if (!can_widen(node)) return {};
    for (Var& input : inputs) {
      if (!is_half(input)) continue;
      Var& known = wide[input.id()];
      if (!known) {
        known = input.constant() ? opr::constant(rewriter.graph(), widened(input.constant(), host, weights))
                                 : opr::cast(input, DType::Float32);
      }
      input = known;
    }
    if (node.is<opr::Cast>()) return opr::cast(inputs[0], node.output().dtype());
    Vars outputs = rewriter.graph().shallow_copy(node, inputs).outputs();
    for (size_t index = 0; index < outputs.size(); ++index) {
      const Var computed =
          std::exchange(outputs[index], opr::cast(outputs[index], node.output(index).dtype()));
      if (computed != outputs[index]) wide[outputs[index].id()] = computed;
    }
    return outputs;
  });
}

}  // namespace

std::vector<GraphPtr> widen_float16(std::vector<GraphPtr> graphs, const dnn::Device& host) {
  const std::vector<GraphPtr> originals = graphs;  // They keep the storages that `weights` names alive.
  WideWeights weights;
  for (GraphPtr& graph : graphs) graph = widen(graph, host, weights);
  return graphs;
}

}  // namespace graven::passes::load_time
