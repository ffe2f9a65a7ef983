#include "compiler/large_values.h"

#include <algorithm>

#include "base/log.h"
#include "compiler/probes.h"
#include "opr/elemwise.h"
#include "opr/reduce.h"

namespace graven::compiler {
namespace {

// So that a probe is one number, and no tensor outlives its readers.
Var largest_finite_magnitude(Var x) {
  const Var size = opr::elemwise(ElemwiseMode::Abs, {x});
  const Var finite = opr::where(opr::elemwise(ElemwiseMode::Less, {size, INFINITY}), size, 0.0);
  return x.rank() == 0 ? finite : opr::reduce(schema::ReduceMode::Max, finite, all_axes(x.rank()), false);
}

bool is_result(Var var) {
  return std::ranges::count(var.graph().outputs(), var, &Output::var) > 0;
}

}  // namespace

passes::VarSet find_large_values(const Graph& graph, const Calibration& calibration, double limit) {
  require(!calibration.samples->empty(), "there are no calibration samples");
  std::vector<passes::VarSet::value_type> probed;
  const GraphPtr with_sizes =
      with_probes(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) {
        Vars sizes;
        const auto probe = [&](Var original, Var copy) {
          if (original.dtype() != DType::Float32 || original.constant()) return;
          probed.emplace_back(node.graph, original.id());
          sizes.push_back(largest_finite_magnitude(copy));
        };
        for (size_t input = 0; input < inputs.size(); ++input) probe(node.inputs[input], inputs[input]);
        // A result has no reader, and its own copy is made only after this call.
        if (node.type->role == Role::Pure && node.bodies.empty() && is_result(node.output()))
          probe(node.output(), rewriter.graph().shallow_copy(node, inputs).output());
        return sizes;
      });

  passes::VarSet large;
  std::vector<bool> is_reached(probed.size());
  int64_t done = 0;
  const auto see = [&](size_t probe, std::span<const float> size) {
    if (size[0] >= 0) is_reached[probe] = true;  // An empty tensor gives minus infinity.
    if (size[0] > limit) large.insert(probed[probe]);
  };
  run_on_samples(with_sizes, *calibration.samples, see, [&] {
    if (calibration.progress) calibration.progress(++done, std::ssize(*calibration.samples));
  });
  // A tensor that is always empty, as a first step's cache is, says nothing against its readers.
  std::set<const Graph*> reached_graphs;
  for (size_t probe = 0; probe < probed.size(); ++probe) {
    if (is_reached[probe]) reached_graphs.insert(probed[probe].first);
  }
  const size_t measured = large.size();
  std::ranges::copy_if(probed, std::inserter(large, large.end()),
                       [&](const auto& var) { return !reached_graphs.contains(var.first); });
  if (large.size() > measured)
    log::warning("a part of the model stays float32, since no calibration sample gives it any values");
  return large;
}

}  // namespace graven::compiler
