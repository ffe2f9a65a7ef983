#pragma once

#include <memory>
#include <string_view>

#include "dnn/device.h"
#include "graph/graph.h"
#include "runtime/planning/algorithm_choice.h"
#include "runtime/planning/schedule.h"
#include "runtime/weight_cache.h"

namespace graven::runtime {

// A graph on a device. Any number of threads may share one, each through its own Context.
class Model {
 public:
  Model(GraphPtr graph, dnn::DevicePtr device);

  const Graph& graph() const { return *graph_; }
  const dnn::Device& device() const { return *device_; }
  const Schedule& schedule() const { return schedule_; }
  WeightCache& weights() const { return weights_; }
  AlgorithmCache& algorithm_cache() const { return algorithm_cache_; }

  // These refuse an unknown name, and list the known ones.
  size_t input_index(std::string_view name) const;
  size_t output_index(std::string_view name) const;

 private:
  GraphPtr graph_;
  dnn::DevicePtr device_;
  Schedule schedule_;
  mutable WeightCache weights_;
  mutable AlgorithmCache algorithm_cache_;
};

using ModelPtr = std::shared_ptr<const Model>;

}  // namespace graven::runtime
