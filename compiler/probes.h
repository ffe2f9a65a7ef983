#pragma once

#include "compiler/samples.h"
#include "graph/rewriter.h"
#include "runtime/context.h"

// Shows values from inside a graph while it runs, in its bodies too.
namespace graven::compiler {

// Called for each live node, as a Rule is. Gives the variables to show, which are numbered from 0 over all
// calls.
using ChooseProbes = FunctionRef<Vars(Rewriter& rewriter, const Node& node, const Vars& inputs)>;

// The probes become further outputs of the graph or body that they lie in. `choose` sees the original nodes.
GraphPtr with_probes(const Graph& graph, ChooseProbes choose);

// Runs the context. A probe in a body is seen each time that the body runs, and the others at the end.
void run_with_probes(runtime::Context& context, FunctionRef<void(size_t probe, const Tensor& value)> see);

// Runs a graph whose probes are float32 on the CPU, and calls `advance` after each sample.
void run_on_samples(const GraphPtr& graph, std::span<const Sample> samples,
                    FunctionRef<void(size_t probe, std::span<const float> values)> see,
                    FunctionRef<void()> advance);

}  // namespace graven::compiler
