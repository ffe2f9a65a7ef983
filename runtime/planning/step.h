#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>
#include "runtime/planning/stage_graph.h"
#include "runtime/weight_cache.h"

namespace graven::runtime {

// A prepared kernel. Steps and plans with the same problem share it.
struct BoundKernel {
  dnn::Problem problem;  // Of a fusion, as a whole.
  std::optional<dnn::Fusion> fusion;
  std::string_view name;  // Of the algorithm or the fusion rule.
  dnn::KernelPtr kernel;  // Null if no output has elements.
  WeightCache::Prepared weights;
  Shape output_bytes;
  int64_t workspace_bytes = 0;
};

struct Step {
  const Wiring* wiring;
  const BoundKernel* bound;

  const Node& last_node() const { return *wiring->nodes.back(); }
};

using Steps = std::vector<Step>;

// The kernels that were made for one plan. Later plans own them too, a batch at a time, since counting the
// owners of each kernel would be most of the work of a plan.
using KernelBatch = std::deque<BoundKernel>;
using KernelBatches = std::vector<std::shared_ptr<const KernelBatch>>;

}  // namespace graven::runtime
