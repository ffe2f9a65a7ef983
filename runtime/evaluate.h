#pragma once

#include "dnn/device.h"
#include "graph/graph.h"

// Short ways to get values out of a graph.
namespace graven::runtime {

// Runs a graph once, on inputs in the graph's order.
Tensors run_once(const GraphPtr& graph, const Tensors& inputs, const dnn::DeviceOptions& device = {});

// Computes foldable nodes at compile time, on the CPU.
class Evaluator {
 public:
  Evaluator();

  // The outputs of one node whose dims are constants, from the values of its inputs.
  Tensors run(const Node& node, const Tensors& inputs);
  // The value of a variable whose node is foldable. Values are remembered, so all calls must be on one graph.
  // Refuses values that are far larger than the weights which they come from.
  Tensor value_of(Var var);

 private:
  void account_for(const Node& node);

  int64_t allowed_bytes_ = 64 << 20;
  dnn::DevicePtr device_;
  std::unique_ptr<dnn::Stream> stream_;
  std::unordered_map<const Node*, Tensors> known_;
};

}  // namespace graven::runtime
