#pragma once

#include "dnn/cpu/host_device.h"
#include "dnn/range.h"

namespace graven::dnn::cpu {

// The last input of a grouped MatMul, by which each row selects some matrices. Sorting the selections by
// group lets a kernel read each matrix once for many rows.
class Selections {
 public:
  // A run of sorted selections of one group.
  struct Block {
    int64_t group;
    Range places;
  };

  Selections(const Problem& problem, int64_t groups, int64_t most_per_block, WorkspaceLayout& workspace);

  int64_t count() const { return count_; }
  // Fails the run if a group does not exist.
  std::span<const Block> sort(const Call& call) const;
  // Of the selection that has been sorted to this place.
  int64_t row_of_result(const Call& call, int64_t place) const { return order_.in(call)[place]; }
  int64_t row_of_x(const Call& call, int64_t place) const { return row_of_result(call, place) / per_row_; }

 private:
  size_t input_;
  DType dtype_;
  int64_t count_, per_row_, groups_, most_per_block_;
  WorkspaceLayout::Part<int64_t> places_, order_;
  WorkspaceLayout::Part<Block> blocks_;
};

}  // namespace graven::dnn::cpu
