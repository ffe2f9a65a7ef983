#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "base/limits.h"
#include "base/memory.h"

namespace graven::dnn {

// Counts the memory that a model and its contexts hold, against a limit. Thread-safe. `what` names the memory
// in a refusal.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
 public:
  // Its bytes count until the last copy of it goes.
  using Claim = std::shared_ptr<void>;

  // Before it is shared. `name` is as in "the memory limit", and is a literal.
  void set_limit(int64_t bytes, std::string_view name);

  [[nodiscard]] Claim claim(int64_t bytes, std::string_view what);
  // Refuses what would not fit even alone.
  void require_within_limit(int64_t bytes, std::string_view what) const;
  int64_t room() const { return limit_ - used_; }

 private:
  int64_t limit_ = kMaxBytes;
  std::string_view name_ = "Graven's limit";
  std::atomic<int64_t> used_ = 0;
};

}  // namespace graven::dnn
