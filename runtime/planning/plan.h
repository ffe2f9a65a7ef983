#pragma once

#include "runtime/planning/plan_memory.h"

namespace graven::runtime {

// How one stage runs for one set of symbol values.
struct Plan {
  Shape symbol_values;  // Of StageGraph::used_symbols.
  Steps steps;
  KernelBatches kernels;
  std::shared_ptr<const MemoryLayout> layout;
  std::vector<TensorDesc> results;     // As in StageGraph::results.
  std::vector<const void*> residents;  // The addresses of StageGraph::residents.
  WeightCache::Handle weights;         // The plan is void once they have been dropped.
  int64_t bytes = 0;                   // About what it holds itself, beside weights and the arena.

  // For a device that records its work. A recording holds for as long as no address moves.
  std::vector<void*> addresses;  // Of the arena and of StageGraph::outside_arena, in the latest runs.
  int64_t runs_at_addresses = 0;
  dnn::RecordingPtr recording;
  bool is_recorded = false;
};

}  // namespace graven::runtime
