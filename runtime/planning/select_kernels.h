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
    int64_t version = 0;  // The latest of its parts' problems.
    Wiring wiring;
    Held kernel;  // Empty if the parts run apart.
  };
  // All that the rules see from a root.
  struct Reach {
    int64_t version = 0;         // The latest of its vertices' problems.
    uint32_t free_vertices = 0;  // A bit for each that has work, and that no rule has taken.

    bool operator==(const Reach&) const = default;
  };
  // A step of an earlier selection. It is all that the next one reads where nothing has changed.
  struct Outcome {
    int64_t version = 0;  // Of the latest selection that it was in.
    const Wiring* wiring = nullptr;
    Held kernel;
  };
  // What became of a vertex that no rule from an earlier one has taken.
  struct Root {
    Reach reach;            // It holds for as long as this stays the same.
    uint32_t vertices = 0;  // A bit for each one of its step. None if it is left to a region.
    Outcome outcome;
  };
  struct Region {
    dnn::Match match;
    size_t first_vertex, last_vertex;
    Fused* fused;        // Null for a single vertex.
    size_t first_alike;  // The first region of the same form, whose kernel it shares.
    Outcome outcome;
  };

  std::vector<Region> find_regions(const std::vector<bool>& is_open);
  // False if the device refuses one of them.
  bool select_for(std::vector<Region>& regions, const Problems& problems, WeightCache::Collector& weights);
  void select_regions(const std::vector<bool>& is_open, const Problems& problems,
                      WeightCache::Collector& weights);
  Reach reach_of(size_t root) const;
  Root select_root(size_t root, const Problems& problems, WeightCache::Collector& weights);
  const Held& update(Fused& fused, const dnn::FusionRule& rule, const dnn::Match& match,
                     WeightCache::Collector& weights);
  Fused& find_fused(const dnn::FusionRule& rule, const dnn::Match& match);
  std::optional<ExecutionPolicy> shared_policy(const dnn::Match& match) const;
  const Held& find_single(size_t node_class, const Problems& problems, WeightCache::Collector& weights);
  Choice choose_like_twin(size_t node_class, const Problems& problems);
  Held bind(BoundKernel bound, WeightCache::Collector& weights);
  bool is_from_last_selection(const Outcome& outcome) const;
  void use(Outcome& outcome, size_t last_vertex);

  const Model& model_;
  const StageGraph& graph_;
  dnn::Stream& stream_;
  std::vector<dnn::Dag::Node> dag_;
  std::vector<int64_t> versions_;  // Of each vertex's problem.
  std::vector<Root> roots_;        // By vertex.
  std::vector<Single> singles_;    // By class.
  std::map<std::pair<const dnn::FusionRule*, dnn::Match>, Fused> fused_;
  const dnn::FusionRule* region_rule_ = nullptr;  // Null if the device has no fused loops.
  std::vector<bool> fits_in_region_;              // By vertex.
  std::vector<bool> may_be_fused_;                // Likewise, by any other rule.
  // By the vertices that no other rule has taken.
  std::map<std::vector<bool>, std::vector<Region>> regions_;
  // Of the call under way.
  int64_t version_ = 0;
  bool has_earlier_weights_ = false;
  Selection selection_;
  std::shared_ptr<KernelBatch> batch_;
};

}  // namespace graven::runtime
