#pragma once

#include <vector>
#include "dnn/device.h"
#include "graph/graph.h"
#include "runtime/planning/tuning_records.h"
#include "runtime/weight_cache.h"
#include "schema/state.h"

namespace graven::runtime {

// What the entry points of one file share on a device.
class Module {
 public:
  struct State {
    std::string name;
    TensorType type;                 // As callers see it.
    schema::CarriedStateParam form;  // The default one for a plain State.
    bool is_carried;
    Tensor initial;  // As it is stored. Empty if a run's inputs decide its shape.
  };

  // States of the same name in different graphs are one. Refuses them unless their types agree.
  Module(dnn::DevicePtr device, const std::vector<GraphPtr>& entry_points);

  const dnn::Device& device() const { return *device_; }
  WeightCache& weights() const { return weights_; }
  TuningRecords& tuning_records() const { return tuning_records_; }

  const std::vector<State>& states() const { return states_; }
  // Refuses a name that no state has, or that several have.
  size_t state_index(std::string_view name) const;
  // For each state of an entry point, in order, its place in states().
  std::vector<size_t> places_of_states(const Graph& graph) const;

 private:
  // One graph may have several states of a name, which are told apart by their order.
  using StateKey = std::pair<std::string, int>;

  static std::vector<std::pair<StateKey, const Node*>> states_of(const Graph& graph);

  dnn::DevicePtr device_;
  mutable WeightCache weights_;
  mutable TuningRecords tuning_records_;
  std::vector<State> states_;
  std::map<StateKey, size_t> places_;
};

using ModulePtr = std::shared_ptr<const Module>;

}  // namespace graven::runtime
