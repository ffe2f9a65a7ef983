#pragma once

#include "runtime/planning/plan_memory.h"

namespace graven::runtime {

// How one stage runs for one set of symbol values.
struct Plan {
  bool has_work(size_t step) const {
    return steps[step].bound->kernel && !layout->slots[step].is_done_by_aliases;
  }

  Shape symbol_values;  // Of StageGraph::used_symbols.
  Steps steps;
  KernelBatches kernels;
  std::shared_ptr<const MemoryLayout> layout;
  Shape alias_offsets;                 // For each alias of the layout.
  std::vector<TensorDesc> results;     // As in StageGraph::results.
  std::vector<const void*> residents;  // The addresses of StageGraph::residents.
  WeightCache::Handle weights;         // The plan is void once they have been dropped.
  int64_t bytes = 0;                   // About what it holds itself, beside weights and the arena.

  // For a device that records its work. A recording holds for one set of addresses.
  struct Addressed {
    std::vector<void*> addresses;  // Of the arena and of StageGraph::outside_arena.
    int64_t runs = 0;
    dnn::RecordingPtr recording;
    bool is_recorded = false;
  };
  Addressed latest, earlier;  // States alternate between two buffers.
};

}  // namespace graven::runtime
