#include "dnn/cpu/ops/locator.h"

#include <algorithm>

#include "dnn/portable/host.h"

namespace graven::dnn::cpu {
namespace {

int64_t offset_along(Locator::IndexedAxis axis, int64_t index) {
  const int64_t from_front = index + (index >> 63 & axis.extent);
  if (static_cast<uint64_t>(from_front) >= static_cast<uint64_t>(axis.extent)) [[unlikely]]
    portable::refuse_index(index, axis.extent);
  return from_front * axis.x_stride;
}

}  // namespace

Locator::Locator(std::span<const GridAxis> grid, std::span<const IndexedAxis> indexed, int64_t run_bytes,
                 DType index_dtype)
    : depth_(std::ssize(indexed)), run_bytes_(run_bytes), are_wide_(index_dtype == DType::Int64) {
  std::ranges::copy(indexed, indexed_.begin());
  const auto last = [&]() -> GridAxis& { return grid_[rank_ - 1]; };
  for (const GridAxis& axis : grid) {
    if (axis.extent == 1) continue;
    if (rank_ > 0 && last().x_stride == axis.x_stride * axis.extent &&
        last().index_stride == axis.index_stride * axis.extent) {
      last() = {last().extent * axis.extent, axis.x_stride, axis.index_stride};
    } else {
      grid_[rank_++] = axis;
    }
  }
  // Neighbours in x that share their indices are one run.
  if (rank_ > 0 && last().index_stride == 0 && last().x_stride == run_bytes_)
    run_bytes_ *= grid_[--rank_].extent;
  if (rank_ == 0) grid_[rank_++] = {1, 0, 0};
  for (int64_t axis = 0; axis < rank_; ++axis) runs_ *= grid_[axis].extent;
  constexpr int64_t kLeastVectorLine = 16;
  if (depth_ != 1 || last().index_stride != 1 || last().extent < kLeastVectorLine) return;
  if (std::max(indexed[0].extent, indexed[0].x_stride) <= UINT32_MAX)
    find_offsets_ = simd::find_offsets_function(are_wide_);
  if (last().x_stride == 0 && indexed[0].x_stride == run_bytes_)
    look_up_ = look_up_function(run_bytes_, are_wide_);
}

int64_t Locator::disjoint_stretches() const {
  int64_t count = 1;
  for (int64_t axis = 0; axis < rank_ && grid_[axis].x_stride != 0; ++axis) count *= grid_[axis].extent;
  return count;
}

[[gnu::always_inline]] inline void Locator::locate_along_line(const void* indices, Cursor cursor,
                                                              std::span<int64_t> offsets) const {
  const GridAxis line = grid_[rank_ - 1];
  const auto* wide = static_cast<const int64_t*>(indices);
  const auto* narrow = static_cast<const int32_t*>(indices);
  if (find_offsets_ != nullptr) {
    const void* first = are_wide_ ? static_cast<const void*>(wide + cursor.tuple) : narrow + cursor.tuple;
    const int64_t done = find_offsets_({first, std::ssize(offsets), cursor.x_offset, line.x_stride,
                                        static_cast<uint32_t>(indexed_[0].extent),
                                        static_cast<uint32_t>(indexed_[0].x_stride), offsets.data()});
    cursor.advance(line, done);
    offsets = offsets.subspan(done);
  }
  if (depth_ == 1 && are_wide_) {
    const IndexedAxis only = indexed_[0];
    for (int64_t& offset : offsets) {
      offset = cursor.x_offset + offset_along(only, wide[cursor.tuple]);
      cursor.advance(line, 1);
    }
    return;
  }
  for (int64_t& offset : offsets) {
    int64_t sum = cursor.x_offset;
    for (int64_t d = 0; d < depth_; ++d)
      sum += offset_along(indexed_[d], are_wide_ ? wide[cursor.tuple + d] : narrow[cursor.tuple + d]);
    offset = sum;
    cursor.advance(line, 1);
  }
}

template <class Visit>
void Locator::for_each_line(Range runs, Visit visit) const {
  Cursor cursor;
  int64_t position[kMaxRank];
  const int64_t last = rank_ - 1;
  for (int64_t axis = last, rest = runs.begin; axis >= 0; rest /= grid_[axis--].extent) {
    position[axis] = rest % grid_[axis].extent;
    cursor.advance(grid_[axis], position[axis]);
  }
  while (true) {
    const int64_t count = std::min(runs.size(), grid_[last].extent - position[last]);
    visit(cursor, runs.begin, count);
    runs.begin += count;
    if (runs.size() == 0) return;
    int64_t axis = last;
    do {
      cursor.advance(grid_[axis], -std::exchange(position[axis], 0));
      cursor.advance(grid_[--axis], 1);
    } while (++position[axis] == grid_[axis].extent);
  }
}

void Locator::for_each_block(const void* indices, Range runs,
                             FunctionRef<void(int64_t, Offsets)> visit) const {
  constexpr int64_t kBlock = 512;
  int64_t offsets[kBlock];
  for (int64_t begin = runs.begin; begin < runs.end; begin += kBlock) {
    const Range block{begin, std::min(begin + kBlock, runs.end)};
    for_each_line(block, [&](Cursor cursor, int64_t first, int64_t count) {
      locate_along_line(indices, cursor, std::span(offsets).subspan(first - begin, count));
    });
    visit(begin, std::span(offsets).first(block.size()));
  }
}

// From the first index that is not plainly a place in its table, the offsets take over.
void Locator::gather(const std::byte* x, const void* indices, Range runs, std::byte* y) const {
  if (look_up_ != nullptr && runs.size() > 0) {
    for_each_line(runs, [&](Cursor cursor, int64_t first, int64_t count) {
      if (first != runs.begin) return;
      const std::byte* line = static_cast<const std::byte*>(indices) + cursor.tuple * (are_wide_ ? 8 : 4);
      runs.begin += look_up_(x + cursor.x_offset, indexed_[0].extent, line, count, y + first * run_bytes_);
    });
  }
  for_each_block(indices, runs, [&](int64_t first, Offsets offsets) {
    gather_runs(x, offsets, run_bytes_, y + first * run_bytes_);
  });
}

}  // namespace graven::dnn::cpu
