#pragma once

#include <memory>
#include <string_view>

#include "runtime/module.h"
#include "runtime/planning/stage_graph.h"

namespace graven::runtime {

class Model;
using ModelPtr = std::shared_ptr<const Model>;

// A graph on a device. Any number of threads may share one, each through its own Context.
class Model {
 public:
  Model(const GraphPtr& graph, dnn::DevicePtr device);
  // One of the module's entry points, or a body with the symbols that it shares.
  Model(GraphPtr graph, ModulePtr module, const Dims& shared_symbols = {});

  const Graph& graph() const { return *graph_; }
  const GraphPtr& shared_graph() const { return graph_; }
  const dnn::Device& device() const { return module_->device(); }
  const Module& module() const { return *module_; }
  const Schedule& schedule() const { return schedule_; }
  WeightCache& weights() const { return module_->weights(); }
  TuningRecords& tuning_records() const { return module_->tuning_records(); }
  const StageGraph& stage_graph(size_t stage) const { return stage_graphs_[stage]; }
  // Of the node that opens the stage.
  std::span<const ModelPtr> bodies(size_t stage) const { return bodies_[stage]; }

  // These refuse an unknown name, and list the known ones.
  size_t input_index(std::string_view name) const;
  size_t output_index(std::string_view name) const;

 private:
  GraphPtr graph_;
  ModulePtr module_;
  Schedule schedule_;
  std::vector<StageGraph> stage_graphs_;
  std::vector<std::vector<ModelPtr>> bodies_;
};

}  // namespace graven::runtime
