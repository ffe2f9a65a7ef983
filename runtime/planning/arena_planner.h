#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace graven::runtime {

// Assigns arena offsets in execution order, by best fit. Freed blocks merge with their neighbours.
class ArenaPlanner {
 public:
  // A GPU's, whose kernels take up to half as long again on rows that straddle two.
  static constexpr int64_t kCacheLine = 128;

  struct Block {
    int64_t offset = 0, bytes = 0;
  };

  Block allocate(int64_t bytes);
  void release(Block block);
  int64_t total_bytes() const { return total_; }

 private:
  void add_gap(Block gap);
  void remove_gap(Block gap);

  std::map<int64_t, int64_t> gap_at_offset_;
  std::set<std::pair<int64_t, int64_t>> gaps_by_size_;
  int64_t total_ = 0;
};

}  // namespace graven::runtime
