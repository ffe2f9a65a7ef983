#include "runtime/planning/arena_planner.h"

#include "base/memory.h"
#include "base/shape.h"

namespace graven::runtime {

static_assert(ArenaPlanner::kCacheLine % kAlignment == 0);

void ArenaPlanner::add_gap(Block gap) {
  if (gap.bytes == 0) return;
  gap_at_offset_[gap.offset] = gap.bytes;
  gaps_by_size_.emplace(gap.bytes, gap.offset);
}

void ArenaPlanner::remove_gap(Block gap) {
  gap_at_offset_.erase(gap.offset);
  gaps_by_size_.erase({gap.bytes, gap.offset});
}

ArenaPlanner::Block ArenaPlanner::allocate(int64_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  if (bytes == 0) return {};
  if (const auto fit = gaps_by_size_.lower_bound({bytes, 0}); fit != gaps_by_size_.end()) {
    const Block gap{fit->second, fit->first};
    remove_gap(gap);
    add_gap({gap.offset + bytes, gap.bytes - bytes});
    return {gap.offset, bytes};
  }
  // The arena grows, from a gap at its end if there is one.
  int64_t offset = total_;
  if (!gap_at_offset_.empty()) {
    const Block last{gap_at_offset_.rbegin()->first, gap_at_offset_.rbegin()->second};
    if (last.offset + last.bytes == total_) {
      remove_gap(last);
      offset = last.offset;
    }
  }
  total_ = offset + bytes;
  require(total_ <= kMaxBytes, "the arena exceeds the limit of {} bytes", kMaxBytes);
  return {offset, bytes};
}

void ArenaPlanner::release(Block block) {
  if (block.bytes == 0) return;
  if (const auto after = gap_at_offset_.find(block.offset + block.bytes); after != gap_at_offset_.end()) {
    block.bytes += after->second;
    remove_gap({after->first, after->second});
  }
  if (auto before = gap_at_offset_.lower_bound(block.offset); before != gap_at_offset_.begin()) {
    const auto [offset, bytes] = *--before;
    if (offset + bytes == block.offset) {
      block = {offset, bytes + block.bytes};
      remove_gap({offset, bytes});
    }
  }
  add_gap(block);
}

}  // namespace graven::runtime
