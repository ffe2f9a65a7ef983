#include "opr/reduce.h"

#include "importer/converter.h"
#include "opr/checks.h"

namespace graven::importer {
namespace {

using enum schema::ReduceMode;

template <schema::ReduceMode kMode>
Vars reduce(NodeContext& node) {
  const Var x = node.input(0);
  const bool empty_means_none = node.flag("noop_with_empty_axes");
  Axes axes = node.integers_or_input("axes", 1).value_or(Axes());
  if (axes.empty() && !empty_means_none) axes = all_axes(x.rank());
  return {opr::reduce(kMode, x, axes, node.flag("keepdims", true))};
}

template <schema::ReduceMode kMode>
Vars global_pool(NodeContext& node) {
  const Var x = node.input(0);
  opr::require_rank(x.type(), 2, kMaxRank, "the input");
  const Axes axes = all_axes(x.rank());
  return {opr::reduce(kMode, x, {axes.begin() + 2, axes.end()}, true)};
}

}  // namespace

Converters reduce_converters() {
  return {
      {"GlobalAveragePool", global_pool<Mean>},
      {"GlobalMaxPool", global_pool<Max>},
      {"ReduceMax", reduce<Max>},
      {"ReduceMean", reduce<Mean>},
      {"ReduceMin", reduce<Min>},
      {"ReduceProd", reduce<Product>},
      {"ReduceSum", reduce<Sum>},
  };
}

}  // namespace graven::importer
