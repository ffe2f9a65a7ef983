#pragma once

#include "runtime/model.h"
#include "runtime/planning/aliases.h"
#include "runtime/planning/arena_planner.h"
#include "runtime/planning/step.h"

namespace graven::runtime {

// A step with a result of more bytes fills a GPU, and would only hinder another like it.
inline constexpr int64_t kLargestSharing = 16 << 20;

// Where the tensors and workspaces of some steps lie in the arena. It serves any plan that it fits.
struct MemoryLayout {
  struct Placement {
    size_t storage;
    ArenaPlanner::Block block;
    size_t step, output;  // That write it.
  };
  struct Slot {
    const Wiring* wiring;
    ArenaPlanner::Block workspace;
    bool is_done_by_aliases = false;  // A move whose elements lie where they belong already.
    dnn::RowStrides row_strides = {};
  };

  // Apart from the aliases. `fitting` are steps that it is known to fit, or none. What the two have in common
  // is not checked again.
  bool fits(const Steps& steps, const Steps& fitting) const;

  std::vector<Slot> slots;  // One for each step.
  std::vector<Placement> placements;
  Aliases aliases;
  int64_t arena_bytes = 0;
};

// The second part of planning. After a layout has been `outgrown`, blocks of variable size get room to grow,
// and none shrinks, so that nearby shapes move nothing.
MemoryLayout plan_memory(const Model& model, const Steps& steps, const MemoryLayout* outgrown = nullptr);

}  // namespace graven::runtime
