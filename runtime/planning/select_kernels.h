#pragma once

#include <functional>
#include <map>
#include "runtime/planning/algorithm_choice.h"
#include "runtime/planning/problems.h"
#include "runtime/planning/step.h"

namespace graven::runtime {

// Told of each node that has got its kernel, which takes a while if candidates are timed.
using Progress = std::function<void(const Node&)>;

// The first part of planning: fuses nodes, and chooses and prepares a kernel for each step. It keeps every
// kernel until its problem changes, so new values of the symbols cost only what depends on them.
class KernelSelector {
 public:
  KernelSelector(const Model& model, const StageGraph& graph, dnn::Stream& stream);

  struct Selection {
    Steps steps;  // They point into this selector and its graph too.
    KernelBatches kernels;
    int64_t new_bytes = 0;  // About the memory of the kernels that were made for it.
  };
  // `weights` gathers what the kernels read.
  Selection select_kernels(const Problems& problems, WeightCache::Collector& weights,
                           const Progress& progress);

 private:
  struct Held {
    const BoundKernel* bound = nullptr;
    std::shared_ptr<const KernelBatch> batch;
  };
  struct Single {
    int64_t version = 0;  // Of its problem.
    Held kernel;
    bool has_weights = false;
    // For it and its twins, if it is the first of them.
    int64_t chosen_for = 0;
    const dnn::Algorithm* algorithm = nullptr;
  };
  struct Fused {
    std::vector<ProblemPtr> problems;
    Wiring wiring;
    Held kernel;  // Empty if the parts run apart.
  };
  struct Taken {
    dnn::Match match;
    Step step;  // It runs in the place of the last node.
  };

  void select_regions(const std::vector<bool>& is_open, const Problems& problems,
                      WeightCache::Collector& weights);
  bool may_match(size_t root) const;
  std::optional<Taken> fuse(size_t root, const Problems& problems, WeightCache::Collector& weights);
  const Fused& find_fused(const dnn::FusionRule& rule, const dnn::Dag& dag, const dnn::Match& match,
                          const Problems& problems, WeightCache::Collector& weights);
  std::optional<ExecutionPolicy> shared_policy(const dnn::Match& match) const;
  const Held& find_single(size_t node_class, const Problems& problems, WeightCache::Collector& weights);
  Choice choose_like_twin(size_t node_class, const Problems& problems);
  Held bind(BoundKernel bound, WeightCache::Collector& weights);
  const BoundKernel* use(const Held& kernel);

  const Model& model_;
  const StageGraph& graph_;
  dnn::Stream& stream_;
  std::vector<dnn::Dag::Node> dag_;
  // By vertex: the version of its problem, and a version in which no rule matched at it.
  std::vector<int64_t> versions_, unmatched_in_;
  size_t first_untaken_ = 0;     // No later vertex has been fused yet.
  std::vector<Single> singles_;  // By class.
  std::map<std::pair<const dnn::FusionRule*, dnn::Match>, Fused> fused_;
  const dnn::FusionRule* region_rule_ = nullptr;  // Null if the device has no fused loops.
  std::vector<bool> fits_in_region_;              // By vertex.
  // By the vertices that no other rule has taken.
  std::map<std::vector<bool>, std::vector<dnn::Match>> regions_;
  // Of the call under way.
  Selection selection_;
  std::shared_ptr<KernelBatch> batch_;
};

}  // namespace graven::runtime
