#include "runtime/planning/order_steps.h"

#include <algorithm>
#include <unordered_map>

namespace graven::runtime {
namespace {

bool conflict(const StepOrder::Accesses& first, const StepOrder::Accesses& second) {
  return std::ranges::any_of(first, [&](const StepOrder::Access& a) {
    return std::ranges::any_of(second, [&](const StepOrder::Access& b) {
      const bool are_siblings =
          a.part != nullptr && b.part != nullptr && a.part != b.part && a.part->step == b.part->step;
      return (a.writes || b.writes) && !are_siblings &&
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

std::vector<std::vector<size_t>> order_steps(const Steps& steps, const MemoryLayout& layout) {
  constexpr StepOrder::Access kWholeDevice{INT64_MIN, 1, true};
  std::unordered_map<size_t, ArenaPlanner::Block> blocks;
  for (const MemoryLayout::Placement& placed : layout.placements) blocks[placed.storage] = placed.block;
  // A storage outside the arena counts as one byte of its own.
  const auto block_of = [&](size_t storage) {
    return blocks.try_emplace(storage, ArenaPlanner::Block{-1 - static_cast<int64_t>(storage), 1})
        .first->second;
  };
  // An alias counts as all that it lies within, since the order must hold for any plan with this layout.
  std::unordered_map<size_t, const Alias*> parts;
  for (const Alias& alias : layout.aliases) {
    blocks.emplace(alias.storage, block_of(alias.within));
    if (alias.kind == Alias::Kind::Part) parts[alias.storage] = &alias;
  }
  const auto access_to = [&](size_t storage, bool writes) -> StepOrder::Access {
    const ArenaPlanner::Block block = block_of(storage);
    return {block.offset, block.bytes, writes, parts[storage]};
  };

  StepOrder order;
  std::vector<std::vector<size_t>> awaited;
  for (const Step& step : steps) {
    const MemoryLayout::Slot& slot = layout.slots[awaited.size()];
    if (slot.is_done_by_aliases) {
      awaited.push_back(order.add({}));
      continue;
    }
    StepOrder::Accesses accesses{{slot.workspace.offset, slot.workspace.bytes, true}};
    for (size_t storage : step.wiring->inputs) {
      if (storage != Wiring::kNoStorage) accesses.push_back(access_to(storage, false));
    }
    for (size_t storage : step.wiring->outputs) accesses.push_back(access_to(storage, true));
    if (step.bound->output_bytes[0] > kLargestSharing) accesses.push_back(kWholeDevice);
    awaited.push_back(order.add(std::move(accesses)));
  }
  return awaited;
}

}  // namespace graven::runtime
