#include "runtime/planning/step_order.h"

#include <algorithm>

namespace graven::runtime {
namespace {

bool conflict(const StepOrder::Accesses& first, const StepOrder::Accesses& second) {
  return std::ranges::any_of(first, [&](const StepOrder::Access& a) {
    return std::ranges::any_of(second, [&](const StepOrder::Access& b) {
      return (a.writes || b.writes) &&
             std::max(a.offset, b.offset) < std::min(a.offset + a.bytes, b.offset + b.bytes);
    });
  });
}

}  // namespace

std::vector<size_t> StepOrder::add(Accesses accesses) {
  const bool is_meeting = recent_.size() == kSpan;
  Recent step{std::move(accesses)};
  std::vector<size_t> after;
  for (size_t i = recent_.size(); i-- > 0;) {
    const bool was_meeting = i == 0 && first_ > 0;
    if (step.follows[i] || !(is_meeting || was_meeting || conflict(step.accesses, recent_[i].accesses)))
      continue;
    after.push_back(first_ + i);
    step.follows |= recent_[i].follows;
  }
  if (is_meeting) {
    first_ += kSpan;
    recent_.clear();
    step.follows.reset();
  }
  step.follows.set(recent_.size());
  recent_.push_back(std::move(step));
  return after;
}

}  // namespace graven::runtime
