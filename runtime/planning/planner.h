#pragma once

#include <list>
#include <map>
#include "runtime/planning/plan.h"
#include "runtime/planning/select_kernels.h"

namespace graven::runtime {

// Makes and keeps the plans of one stage, for one context. They are bounded by their bytes, and the least
// recently used go first.
class Planner {
 public:
  Planner(const Model& model, size_t stage, dnn::Stream& stream);

  // Valid until the next call. `weights` keeps the plan's weights from being dropped.
  Plan& plan_for(const Shape& symbol_values, WeightCache::Pin& weights, const Progress& progress);
  // Likewise for a run that may come next, from the values of the stage's own symbols. Null if its shapes are
  // refused, or if planning would time kernels. The plan before stays valid.
  const Plan* plan_ahead(const Shape& used_values, WeightCache::Pin& weights);
  size_t plan_count() const { return plans_.size(); }
  // Counts what the latest plan has come to hold since it was made.
  void add_bytes(int64_t bytes);

 private:
  // These go by `key_`.
  Plan* find_plan(WeightCache::Pin& weights);
  Substitution pose_problems(const Shape& symbol_values);
  Plan& add_plan(Substitution& extents, WeightCache::Pin& weights, const Progress& progress);
  Plan make_plan(Substitution& extents, WeightCache::Pin& weights, const Progress& progress);
  void lay_out(Plan& plan);
  void drop(std::list<Plan>::iterator plan);

  const Model& model_;
  const StageGraph& graph_;
  dnn::Stream& stream_;
  Problems problems_;
  KernelSelector selector_;
  WeightCache::Handle latest_weights_;  // Of the plan made last, unless making another has failed since.
  std::shared_ptr<const MemoryLayout> layout_;  // The latest.
  std::list<Plan> plans_;                       // The most recently used first.
  std::map<Shape, std::list<Plan>::iterator> by_symbol_values_;
  Shape key_;  // The values of the symbols that the stage uses.
  int64_t bytes_ = 0;
  bool times_kernels_;
};

}  // namespace graven::runtime
