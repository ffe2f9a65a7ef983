#pragma once

#include <array>

#include "base/function_ref.h"
#include "base/tensor.h"
#include "dnn/cpu/ops/indexing_simd.h"
#include "dnn/cpu/ops/runs.h"
#include "dnn/range.h"

namespace graven::dnn::cpu {

// The runs that a gather gives, or a scatter takes, form a grid. Each finds its place in x from its position
// in that grid, and from one tuple of indices.
class Locator {
 public:
  // Strides in x count bytes.
  struct GridAxis {
    int64_t extent, x_stride, index_stride;
  };
  struct IndexedAxis {
    int64_t extent, x_stride;
  };

  Locator(std::span<const GridAxis> grid, std::span<const IndexedAxis> indexed, int64_t run_bytes,
          DType index_dtype);

  int64_t runs() const { return runs_; }
  int64_t run_bytes() const { return run_bytes_; }
  int64_t cycles_per_run() const { return 3 + run_bytes_ / 8; }
  // Into how many equal stretches the runs fall, such that no two stretches share a place in x.
  int64_t disjoint_stretches() const;

  // Calls visit(first run, offsets of it and the next few) over the range. Refuses an index that is out of
  // range.
  void for_each_block(const void* indices, Range runs, FunctionRef<void(int64_t, Offsets)> visit) const;

  // Copies the runs in the range from x to their places in y. It refuses the same.
  void gather(const std::byte* x, const void* indices, Range runs, std::byte* y) const;

 private:
  // Where the axes of the grid have led.
  struct Cursor {
    int64_t x_offset = 0, tuple = 0;

    void advance(const GridAxis& axis, int64_t steps) {
      x_offset += steps * axis.x_stride;
      tuple += steps * axis.index_stride;
    }
  };

  // Calls visit(cursor, first run, count) for each piece of the range along the last axis of the grid.
  template <class Visit>
  void for_each_line(Range runs, Visit visit) const;
  void locate_along_line(const void* indices, Cursor cursor, std::span<int64_t> offsets) const;

  std::array<GridAxis, kMaxRank> grid_{};
  std::array<IndexedAxis, kMaxRank> indexed_{};
  int64_t rank_ = 0, depth_;  // How many of those there are.
  int64_t run_bytes_, runs_ = 1;
  bool are_wide_;
  simd::FindOffsets find_offsets_ = nullptr;  // If it suits the lines.
  LookUp look_up_ = nullptr;                  // Likewise.
};

}  // namespace graven::dnn::cpu
