#pragma once

#include <memory>
#include <span>
#include "runtime/model.h"

namespace graven::runtime {

using ProblemPtr = std::shared_ptr<const dnn::Problem>;

// The concrete problem of each class of a stage, for the latest values of the symbols.
class Problems {
 public:
  Problems(const Model& model, const StageGraph& graph)
      : model_(model), graph_(graph), symbol_sets_(graph.symbol_sets.size()), latest_(graph.classes.size()) {}

  // Runs the shape rule again for each class that reads a changed symbol, now that nothing is symbolic.
  void update(std::span<const int64_t> symbol_values, Substitution& extents);
  // The same pointer for as long as the problem stays the same. Null for a class that needs no kernel.
  const ProblemPtr& of(size_t node_class) const { return latest_[node_class].problem; }
  // Null also if no output has elements.
  const dnn::Problem* with_work(size_t node_class) const {
    return latest_[node_class].has_work ? of(node_class).get() : nullptr;
  }

  // Updates count from 1. The latest one, and the one that last changed a class.
  int64_t version() const { return version_; }
  int64_t version_of(size_t node_class) const { return latest_[node_class].version; }

 private:
  struct SymbolSet {
    Shape values;
    int64_t version = 1;
  };
  struct Latest {
    int64_t version = 0;
    ProblemPtr problem;
    bool has_work = false;
  };

  ProblemPtr pose(size_t node_class, Substitution& extents) const;
  dnn::Problem describe_shapes(const StageGraph::NodeClass& node_class, Substitution& extents) const;

  const Model& model_;
  const StageGraph& graph_;
  int64_t version_ = 0;
  std::vector<SymbolSet> symbol_sets_;
  std::vector<Latest> latest_;
};

TensorDesc desc_of(Var var, Substitution& extents);

}  // namespace graven::runtime
