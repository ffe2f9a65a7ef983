#pragma once

#include "dnn/range.h"
#include "runtime/module.h"

namespace graven::runtime {

// One copy of a module's states, in the device's memory. A run writes new values beside the current ones, and
// a few copies commit them all; no address ever moves. States go by their places in the module.
class StateStore {
 public:
  StateStore(const Module& module, dnn::Stream& stream);

  void* current(size_t state) const { return memory_.get() + offsets_[state]; }
  void* next(size_t state) const { return memory_.get() + offsets_.back() + offsets_[state]; }

  // The stretches of memory that these states take, for `commit`.
  std::vector<dnn::Range> stretches_of(std::vector<size_t> states) const;
  void commit(const std::vector<dnn::Range>& stretches, dnn::Stream& stream) const;

 private:
  Shape offsets_{0};  // The last is the size of all.
  Buffer memory_;
};

// The graph with these values, in order, as the ones that its states start from.
GraphPtr with_states(const Graph& graph, const Tensors& values);

}  // namespace graven::runtime
