#include "dnn/memory_budget.h"

#include "base/error.h"

namespace graven::dnn {

void MemoryBudget::set_limit(int64_t bytes, std::string_view name) {
  if (bytes >= kMaxBytes) return;
  limit_ = bytes;
  name_ = name;
}

void MemoryBudget::require_within_limit(int64_t bytes, std::string_view what) const {
  require(bytes >= 0 && bytes <= limit_, "{} would take {} bytes, beyond {} of {} bytes", what, bytes, name_,
          limit_);
}

MemoryBudget::Claim MemoryBudget::claim(int64_t bytes, std::string_view what) {
  require_within_limit(bytes, what);
  int64_t used = used_;
  do {
    require(bytes <= limit_ - used, "{} would take {} bytes on top of {}, beyond {} of {} bytes", what, bytes,
            used, name_, limit_);
  } while (!used_.compare_exchange_weak(used, used + bytes));
  return {this, [budget = shared_from_this(), bytes](void*) { budget->used_ -= bytes; }};
}

}  // namespace graven::dnn
