#include "runtime/evaluate.h"

#include <algorithm>

#include "runtime/context.h"
#include "runtime/planning/algorithm_choice.h"

namespace graven::runtime {

Tensors run_once(const GraphPtr& graph, const Tensors& inputs, const dnn::DeviceOptions& device) {
  require(inputs.size() == graph->inputs().size(), "the graph takes {} inputs, not {}",
          graph->inputs().size(), inputs.size());
  Context context(std::make_shared<Model>(graph, dnn::open_device(device)));
  for (size_t index = 0; index < inputs.size(); ++index) context.set_input(index, inputs[index]);
  context.run();
  Tensors outputs;
  for (size_t index = 0; index < context.model().graph().outputs().size(); ++index) {
    outputs.push_back(context.share_output(index));
  }
  return outputs;
}

// One thread, so that a file does not depend on the core count of the machine that compiled it.
Evaluator::Evaluator() : device_(dnn::open_device({.threads = 1})), stream_(device_->make_stream()) {}

Tensors Evaluator::run(const Node& node, const Tensors& inputs) {
  if (node.type->role == Role::Constant) return {node.value};
  if (node.type->role == Role::View) return {inputs[0].reshaped(to_shape(node.output().shape()).value())};

  dnn::Problem problem{.op = node.type->name,
                       .param = node.param,
                       .dims = to_shape(node.dims).value(),
                       .constants = inputs,
                       .device = device_.get()};
  for (const Tensor& input : inputs) problem.inputs.push_back(input.desc());
  Tensors results;
  std::vector<void*> outputs;
  for (const TensorType& type : node.output_types) {
    problem.outputs.push_back({type.dtype, to_shape(type.shape).value()});
    results.push_back(Tensor::build(problem.outputs.back(), [&](void* data) { outputs.push_back(data); }));
  }
  if (std::ranges::all_of(results, [](const Tensor& result) { return result.count() == 0; })) return results;

  with_context([&] { return describe(node); },
               [&] {
                 TuningRecords no_timings;
                 const Choice choice = choose_algorithm(problem, {}, no_timings, *stream_);
                 WeightCache weights(*device_);
                 const std::vector<const void*> addresses =
                     weights.prepare(*choice.kernel, problem, *stream_);
                 const Buffer workspace = allocate_host(choice.kernel->workspace_bytes());
                 choice.kernel->run({addresses.data(), outputs.data(), workspace.get(), *stream_});
               });
  return results;
}

void Evaluator::account_for(const Node& node) {
  constexpr int64_t kGrowthOfWeights = 64;
  if (node.value) allowed_bytes_ += kGrowthOfWeights * node.value.desc().bytes();
  if (!computes(node)) return;
  int64_t bytes = 0;
  for (const TensorType& type : node.output_types) bytes += product(type.shape).value() * size_of(type.dtype);
  if (bytes > allowed_bytes_)
    fail("the result of {}, {}, is too large to compute at compile time", describe(node),
         node.output_types[0]);
  allowed_bytes_ -= bytes;
}

Tensor Evaluator::value_of(Var var) {
  if (!var.node->foldable) fail("the result of {} is not known at compile time", describe(*var.node));
  for (std::vector<const Node*> pending{var.node}; !pending.empty();) {
    const Node* node = pending.back();
    const size_t waiting = pending.size();
    for (Var input : node->inputs) {
      if (!known_.contains(input.node)) pending.push_back(input.node);
    }
    if (pending.size() > waiting) continue;
    pending.pop_back();
    if (known_.contains(node)) continue;
    account_for(*node);
    Tensors inputs;
    for (Var input : node->inputs) inputs.push_back(known_[input.node][input.index]);
    known_.emplace(node, run(*node, inputs));
  }
  return known_[var.node][var.index];
}

}  // namespace graven::runtime
