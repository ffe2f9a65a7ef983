#include "dnn/cpu/loops/tiling.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/dtype.h"
#include "dnn/loops/position.h"

namespace graven::dnn::cpu {
namespace {

using namespace loops;
using Axis = Tiling::Axis;

constexpr int64_t kCachedBytes = 64 << 10;  // For all values of a tile, most of which share buffers.
constexpr int64_t kLeastValueBytes = 2 << 10, kMostValueBytes = 16 << 10;
constexpr int64_t kLongestHeldLine = 8 << 10;
constexpr int64_t kVectorPoints = 16;

// Where addresses stop moving by strides.
class Breaks {
 public:
  explicit Breaks(const Nest& nest) : nest_(nest), cuts_(nest.extents.size()) {
    for (const Instruction& instruction : nest.program) {
      const bool jumps = instruction.op == Op::Quotient || instruction.op == Op::Remainder ||
                         instruction.op == Op::Index ||
                         (instruction.op == Op::Piece && !try_to_cut(instruction));
      if (jumps) everywhere_ |= nest[instruction.operands[0]].axes;
    }
  }

  bool are_everywhere(size_t axis) const { return contains(everywhere_, axis); }
  const std::set<int64_t>& on(size_t axis) const { return cuts_[axis]; }

 private:
  // Adds the cuts between the pieces, if these follow from the coordinate on one axis.
  bool try_to_cut(const Instruction& piece) {
    const Instruction& sum = nest_[piece.operands[0]];
    const auto is_axis = [&](Value value) { return nest_[value].op == Op::Axis; };
    if (sum.piece != kNoValue || sum.operands.empty() || !std::ranges::all_of(sum.operands, is_axis))
      return false;
    const std::span strides = std::span(sum.numbers).subspan(1);
    const auto size = [](int64_t stride) { return std::abs(stride); };
    const size_t outermost = std::ranges::max_element(strides, {}, size) - strides.begin();
    int64_t least = sum.numbers[0];
    int64_t most = least;
    for (size_t term = 0; term < strides.size(); ++term) {
      if (term != outermost)
        (strides[term] < 0 ? least : most) += strides[term] * (nest_.extents[sum.operands[term]] - 1);
    }

    const int64_t stride = strides[outermost];
    const auto first_beyond = [&](int64_t bound, int64_t start) {
      return stride > 0 ? -floor_divide(start - bound, stride) : floor_divide(start - bound, -stride) + 1;
    };
    if (stride == 0) return false;
    const Value axis = sum.operands[outermost];
    const auto cuts_from = [&](int64_t start) {
      Shape cuts;
      for (int64_t bound : piece.numbers)
        cuts.push_back(std::clamp<int64_t>(first_beyond(bound, start), 0, nest_.extents[axis]));
      return cuts;
    };
    const Shape cuts = cuts_from(least);
    if (cuts != cuts_from(most)) return false;
    cuts_[axis].insert(cuts.begin(), cuts.end());
    return true;
  }

  const Nest& nest_;
  AxisSet everywhere_ = 0;
  std::vector<std::set<int64_t>> cuts_;
};

// The addresses of all loads and stores. The first is the one whose order in memory the tiles follow.
std::vector<Value> accesses_of(const Nest& nest) {
  std::vector<Value> accesses{nest.stores.back().offset};
  for (const Instruction& instruction : nest.program) {
    if (instruction.op == Op::Load) accesses.push_back(instruction.operands[0]);
  }
  for (const Store& store : nest.stores) accesses.push_back(store.offset);
  const auto reach = [&](Value address) { return nest.count_over(nest[address].axes); };
  std::swap(accesses[0], *std::ranges::max_element(accesses, {}, reach));
  return accesses;
}

std::vector<Axis> innermost_first(const Nest& nest, Value address) {
  std::vector<Axis> axes;
  for (size_t axis = nest.extents.size(); axis-- > 0;) {
    if (nest.extents[axis] > 1) axes.push_back({axis, nest.extents[axis]});
  }
  std::ranges::sort(axes, {}, [&](const Axis& axis) {
    const int64_t stride = std::abs(nest.stride_of(address, axis.of_nest));
    return std::pair(stride == 0 ? INT64_MAX : stride, ~axis.of_nest);
  });
  return axes;
}

// After its reductions, a nest that stores at every point goes over each line again.
bool revisits_lines(const Nest& nest) {
  return std::ranges::any_of(
      nest.stores, [&](const Store& store) { return (nest[store.offset].axes & nest.reduced) != 0; });
}

int64_t most_points(const Nest& nest) {
  int64_t values = 1;
  int64_t widest = 1;
  const AxisSet all_axes = nest.long_axes();
  for (const Instruction& instruction : nest.program) {
    // The rest are seldom computed, or small.
    if (instruction.is_index() || (instruction.axes & all_axes) != all_axes) continue;
    // Bytes are summed as they are loaded.
    const bool widens_bytes = instruction.op == Op::Cast && instruction.dtype == DType::Int32 &&
                              size_of(nest[instruction.operands[0]].dtype) == 1;
    if (widens_bytes && nest.reduced != 0) continue;
    ++values;
    widest = std::max(widest, size_of(instruction.dtype));
  }
  widest = std::max(widest, size_of(nest[nest.stores.back().value].dtype));
  const int64_t bytes = std::clamp(kCachedBytes / values, kLeastValueBytes, kMostValueBytes);
  const auto points = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes / widest));
  const bool holds_line = revisits_lines(nest) && nest.line_length() <= kLongestHeldLine;
  return holds_line ? std::max(points, nest.line_length()) : points;
}

// Lets axes take their shares of a tile, in the order in which they ask.
class TileGrower {
 public:
  TileGrower(const Breaks& breaks, int64_t most_points) : breaks_(breaks), most_points_(most_points) {}

  void grow(Axis& axis, int64_t most = INT64_MAX) {
    if (breaks_.are_everywhere(axis.of_nest) || (axis.step == 1 && rank_ == kBoxRank)) return;
    const int64_t others = points_ / axis.step;
    const int64_t step = std::min({most, longest_piece(axis), most_points_ / others});
    if (step <= axis.step) return;
    if (axis.step == 1) ++rank_;
    axis.step = step;
    points_ = others * step;
  }

  // So that the last tile is not much smaller than the others.
  void balance(Axis& axis) const {
    if (!breaks_.on(axis.of_nest).empty()) return;
    const int64_t even = ceil_div(axis.extent, ceil_div(axis.extent, axis.step));
    axis.step = std::min(axis.step, round_up(even, kVectorPoints));
  }

 private:
  int64_t longest_piece(const Axis& axis) const {
    int64_t longest = 0;
    int64_t begin = 0;
    for (int64_t cut : breaks_.on(axis.of_nest)) longest = std::max(longest, cut - std::exchange(begin, cut));
    return std::max(longest, axis.extent - begin);
  }

  const Breaks& breaks_;
  const int64_t most_points_;
  int64_t points_ = 1;
  size_t rank_ = 0;
};

void choose_steps(const Nest& nest, const Breaks& breaks, std::span<const Value> accesses,
                  std::vector<Axis>& axes) {
  if (axes.empty()) return;
  const int64_t points = most_points(nest);
  TileGrower tile(breaks, points);
  tile.grow(axes[0], kVectorPoints);
  // A tile that holds whole lines computes nothing twice.
  if (revisits_lines(nest) && nest.line_length() * axes[0].step <= points) {
    for (Axis& axis : axes) {
      if (contains(nest.reduced, axis.of_nest)) tile.grow(axis);
    }
  }
  // Under a transpose, both sides should use up their cache lines.
  const int64_t side = int64_t{1} << (std::bit_width<uint64_t>(points) - 1) / 2;
  for (Value address : accesses) {
    const auto stride = [&](const Axis& axis) { return std::abs(nest.stride_of(address, axis.of_nest)); };
    // A short run that both sides share counts as one element.
    const bool shares_run = axes.size() > 1 && axes[0].extent < kVectorPoints && stride(axes[0]) == 1;
    const int64_t unit = shares_run ? axes[0].extent : 1;
    if (stride(axes[shares_run ? 1 : 0]) <= unit) continue;
    for (Axis& axis : axes) {
      if (stride(axis) == unit) tile.grow(axis, side);
    }
  }
  for (Axis& axis : axes) tile.grow(axis);
  for (Axis& axis : axes) tile.balance(axis);
}

Shape bounds_of(const Axis& axis, std::set<int64_t> cuts) {
  cuts.insert(axis.extent);
  Shape bounds{0};
  for (int64_t cut : cuts) {
    while (bounds.back() < cut) bounds.push_back(std::min(cut, bounds.back() + axis.step));
  }
  return bounds;
}

int64_t count_tiles(const std::vector<Axis>& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.tiles();
  return count;
}

}  // namespace

Range Tiling::Axis::range_of(int64_t tile) const {
  if (!bounds.empty()) return {bounds[tile], bounds[tile + 1]};
  return {tile * step, std::min(extent, (tile + 1) * step)};
}

Tiling::Tiling(const Nest& nest) {
  const Breaks breaks(nest);
  const std::vector<Value> accesses = accesses_of(nest);
  std::vector<Axis> axes = innermost_first(nest, accesses[0]);
  choose_steps(nest, breaks, accesses, axes);

  box_axes_.fill(kOutsideBox);
  int rank = 0;
  for (Axis& axis : axes) {
    if (axis.step > 1) {
      largest_[rank] = axis.step;
      box_axes_[axis.of_nest] = axis.in_box = rank++;
      if (!breaks.on(axis.of_nest).empty()) axis.bounds = bounds_of(axis, breaks.on(axis.of_nest));
    }
    (contains(nest.reduced, axis.of_nest) ? reduced_ : kept_).push_back(axis);
  }
  reduces_innermost_ = !axes.empty() && contains(nest.reduced, axes[0].of_nest);
}

int64_t Tiling::groups() const {
  return count_tiles(kept_);
}

int64_t Tiling::tiles_per_group() const {
  return count_tiles(reduced_);
}

BoxAxes Tiling::in_box(AxisSet axes) const {
  BoxAxes found = 0;
  for (size_t axis = 0; axes >> axis != 0; ++axis) {
    if (contains(axes, axis) && box_axes_[axis] != kOutsideBox) found |= 1U << box_axes_[axis];
  }
  return found;
}

int64_t Tiling::points(BoxAxes axes) const {
  int64_t count = 1;
  for (size_t axis = 0; axis < kBoxRank; ++axis) count *= contains(axes, axis) ? largest_[axis] : 1;
  return count;
}

}  // namespace graven::dnn::cpu
