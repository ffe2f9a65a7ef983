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
  size_t plan_count() const { return plans_.size(); }
  // Counts what the latest plan has come to hold since it was made.
  void add_bytes(int64_t bytes);

 private:
  Plan make_plan(const Shape& symbol_values, WeightCache::Pin& weights, const Progress& progress);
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
};

}  // namespace graven::runtime
