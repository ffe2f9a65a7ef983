#pragma once

#include <bitset>
#include <cstdint>
#include <vector>
#include "runtime/planning/plan_memory.h"

namespace graven::runtime {

// Finds what each step of a plan must wait for, so that a GPU can run the others side by side.
class StepOrder {
 public:
  struct Access {
    int64_t offset, bytes;
    bool writes;
    // Set if it touches only this part of a Concat, and so nothing of its other parts.
    const Alias* part = nullptr;
  };
  using Accesses = std::vector<Access>;

  // Takes the next step. Gives the earlier ones that it waits for, except those that the others already wait
  // for.
  std::vector<size_t> add(Accesses accesses);

 private:
  // All branches meet after so many steps, which keeps the search linear.
  static constexpr size_t kSpan = 128;

  struct Recent {
    Accesses accesses;
    std::bitset<kSpan> follows;
  };

  size_t first_ = 0;  // Of the recent steps.
  std::vector<Recent> recent_;
};

// The third part of planning, for a device that records its work: the steps that each one waits for.
std::vector<std::vector<size_t>> order_steps(const Steps& steps, const MemoryLayout& layout);

}  // namespace graven::runtime
