#pragma once

#include "runtime/model.h"

namespace graven::runtime {

// One context's copy of a model's states, in the device's memory. A run writes new values beside the current
// ones, and one copy commits them all; no address ever moves.
class StateStore {
 public:
  StateStore(const Model& model, dnn::Stream& stream);

  // By position in Schedule::states().
  void* current(size_t state) const { return memory_.get() + offsets_[state]; }
  void* next(size_t state) const { return memory_.get() + bytes_ + offsets_[state]; }

  void commit(dnn::Stream& stream) const;

 private:
  Shape offsets_;
  int64_t bytes_ = 0;
  Buffer memory_;
};

// The graph with these values, in order, as the ones that its states start from.
GraphPtr with_states(const Graph& graph, const Tensors& values);

}  // namespace graven::runtime
