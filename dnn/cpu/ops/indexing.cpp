// Every gather and scatter: a block of indices becomes offsets into x, and then the runs there are moved.
#include "dnn/cpu/ops/indexing.h"

#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/indexing_simd.h"
#include "dnn/cpu/ops/runs.h"
#include "dnn/geometry.h"
#include "dnn/portable/host.h"
#include "schema/indexing.h"
#include "schema/tensor.h"

namespace graven::dnn::cpu {
namespace {

using schema::ScatterMode;
using Offsets = std::span<const int64_t>;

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

  Locator(const std::vector<GridAxis>& grid, std::vector<IndexedAxis> indexed, int64_t run_bytes,
          DType index_dtype)
      : indexed_(std::move(indexed)), run_bytes_(run_bytes), are_wide_(index_dtype == DType::Int64) {
    for (const GridAxis& axis : grid) append(axis);
    // Neighbours in x that share their indices are one run.
    if (!grid_.empty() && grid_.back().index_stride == 0 && grid_.back().x_stride == run_bytes_) {
      run_bytes_ *= grid_.back().extent;
      grid_.pop_back();
    }
    if (grid_.empty()) grid_.push_back({1, 0, 0});
    for (const GridAxis& axis : grid_) runs_ *= axis.extent;
    constexpr int64_t kLeastVectorLine = 16;
    const bool has_vectors = are_wide_ && indexed_.size() == 1 && grid_.back().index_stride == 1 &&
                             grid_.back().extent >= kLeastVectorLine &&
                             std::max(indexed_[0].extent, indexed_[0].x_stride) <= UINT32_MAX;
    if (has_vectors) find_offsets_ = simd::find_offsets_function();
  }

  int64_t runs() const { return runs_; }
  int64_t run_bytes() const { return run_bytes_; }
  int64_t cycles_per_run() const { return 3 + run_bytes_ / 8; }

  // Into how many equal stretches the runs fall, such that no two stretches share a place in x.
  int64_t disjoint_stretches() const {
    int64_t count = 1;
    for (size_t axis = 0; axis < grid_.size() && grid_[axis].x_stride != 0; ++axis)
      count *= grid_[axis].extent;
    return count;
  }

  // Calls visit(first run, offsets of it and the next few) over the range.
  void for_each_block(const void* indices, Range runs, FunctionRef<void(int64_t, Offsets)> visit) const {
    constexpr int64_t kBlock = 512;
    int64_t offsets[kBlock];
    for (int64_t first = runs.begin; first < runs.end; first += kBlock) {
      const int64_t count = std::min(kBlock, runs.end - first);
      are_wide_ ? locate<int64_t>(indices, first, count, offsets)
                : locate<int32_t>(indices, first, count, offsets);
      visit(first, {offsets, static_cast<size_t>(count)});
    }
  }

 private:
  void append(const GridAxis& axis) {
    if (axis.extent == 1) return;
    if (!grid_.empty() && grid_.back().x_stride == axis.x_stride * axis.extent &&
        grid_.back().index_stride == axis.index_stride * axis.extent) {
      grid_.back() = {grid_.back().extent * axis.extent, axis.x_stride, axis.index_stride};
    } else {
      grid_.push_back(axis);
    }
  }

  static int64_t offset_along(IndexedAxis axis, int64_t index) {
    const int64_t from_front = index + (index >> 63 & axis.extent);
    if (static_cast<uint64_t>(from_front) >= static_cast<uint64_t>(axis.extent)) [[unlikely]]
      portable::refuse_index(index, axis.extent);
    return from_front * axis.x_stride;
  }

  template <class Index>
  void locate(const void* indices, int64_t first, int64_t count, int64_t* offsets) const {
    const auto* tuple = static_cast<const Index*>(indices);
    int64_t base = 0;
    int64_t position[kMaxRank];
    const int64_t last = std::ssize(grid_) - 1;
    const auto advance = [&](const GridAxis& axis, int64_t steps) {
      base += steps * axis.x_stride;
      tuple += steps * axis.index_stride;
    };
    for (int64_t axis = last; axis >= 0; first /= grid_[axis--].extent) {
      position[axis] = first % grid_[axis].extent;
      advance(grid_[axis], position[axis]);
    }
    const GridAxis line = grid_[last];
    const std::span<const IndexedAxis> indexed = indexed_;
    for (int64_t rest_of_line = line.extent - position[last];; rest_of_line = line.extent) {
      const int64_t length = std::min(count, rest_of_line);
      int64_t done = 0;
      if constexpr (std::is_same_v<Index, int64_t>) {
        if (find_offsets_ != nullptr) {
          done = find_offsets_({tuple, length, base, line.x_stride, static_cast<uint32_t>(indexed[0].extent),
                                static_cast<uint32_t>(indexed[0].x_stride), offsets});
          advance(line, done);
        }
      }
      for (; done < length; ++done, advance(line, 1)) {
        int64_t offset = base;
        for (size_t d = 0; d < indexed.size(); ++d) offset += offset_along(indexed[d], tuple[d]);
        offsets[done] = offset;
      }
      offsets += length;
      count -= length;
      if (count == 0) return;
      advance(line, -line.extent);
      for (int64_t axis = last - 1;; --axis) {
        advance(grid_[axis], 1);
        if (++position[axis] < grid_[axis].extent) break;
        advance(grid_[axis], -std::exchange(position[axis], 0));
      }
    }
  }

  std::vector<GridAxis> grid_;
  std::vector<IndexedAxis> indexed_;
  int64_t run_bytes_, runs_ = 1;
  bool are_wide_;
  simd::FindOffsets find_offsets_ = nullptr;
};

Shape byte_strides(const TensorDesc& x) {
  Shape strides = contiguous_strides(x.shape);
  for (int64_t& stride : strides) stride *= size_of(x.dtype);
  return strides;
}

// x is (blocks..., `depth` indexed axes, run...). Each block has `tuples` of its own, unless all share them.
Locator locate_tuples(const Problem& problem, int64_t first, int64_t depth, int64_t tuples, bool are_shared) {
  const TensorDesc& x = problem.inputs[0];
  const std::span<const int64_t> shape = x.shape;
  const auto bytes_from = [&](int64_t axis) { return element_count(shape.subspan(axis)) * size_of(x.dtype); };
  std::vector<Locator::IndexedAxis> indexed;
  for (int64_t axis = first; axis < first + depth; ++axis)
    indexed.push_back({shape[axis], bytes_from(axis + 1)});
  const Locator::GridAxis blocks{element_count(shape.first(first)), bytes_from(first),
                                 are_shared ? 0 : tuples * depth};
  return {{blocks, {tuples, 0, depth}}, indexed, bytes_from(first + depth), problem.inputs[1].dtype};
}

Locator locate_nd(const Problem& problem, int64_t batch_axes) {
  const std::span<const int64_t> indices = problem.inputs[1].shape;
  const int64_t tuples = element_count(indices.first(indices.size() - 1).subspan(batch_axes));
  return locate_tuples(problem, batch_axes, indices.back(), tuples, false);
}

Locator locate_elements(const Problem& problem, int64_t axis, Shape stored_indices) {
  const TensorDesc& x = problem.inputs[0];
  const TensorDesc& indices = problem.inputs[1];
  axis = normalize_axis(axis, x.rank());
  stored_indices.insert(stored_indices.begin(), x.rank() - stored_indices.size(), 1);
  const Shape index_strides = contiguous_strides(stored_indices);
  Shape strides = byte_strides(x);
  const Locator::IndexedAxis indexed{x.shape[axis], std::exchange(strides[axis], 0)};
  std::vector<Locator::GridAxis> grid;
  for (size_t i = 0; i < x.rank(); ++i)
    grid.push_back({indices.shape[i], strides[i], stored_indices[i] == 1 ? 0 : index_strides[i]});
  return {grid, {indexed}, size_of(x.dtype), indices.dtype};
}

KernelPtr gather_by(Locator locator) {
  return make_kernel([locator = std::move(locator)](const Call& call) {
    const int64_t bytes = locator.run_bytes();
    pool_of(call.stream).for_ranges(locator.runs(), locator.cycles_per_run(), [&](Range runs, int) {
      locator.for_each_block(call.inputs[1], runs, [&](int64_t first, Offsets offsets) {
        gather_runs(call.in<std::byte>(0), offsets, bytes, call.out<std::byte>() + first * bytes);
      });
    });
  });
}

template <ScatterMode kMode, class T>
T combined(T a, T b) {
  // Narrow integers would be promoted to int, which must not overflow.
  using Wrapping = std::conditional_t<std::is_integral_v<T> && sizeof(T) < sizeof(int), unsigned, T>;
  if constexpr (kMode == ScatterMode::Add) return static_cast<T>(static_cast<Wrapping>(a) + b);
  if constexpr (kMode == ScatterMode::Multiply) return static_cast<T>(static_cast<Wrapping>(a) * b);
  const T chosen = kMode == ScatterMode::Max ? std::max(a, b) : std::min(a, b);
  if constexpr (std::is_floating_point_v<T>) return std::isnan(b) ? b : chosen;
  return chosen;
}

// As scatter_runs, but each element meets the one that is there.
template <ScatterMode kMode, class T>
void reduce_runs(const std::byte* from, int64_t stride, Offsets offsets, int64_t bytes, std::byte* to) {
  constexpr int64_t kLanes = 16 / sizeof(T);
  const int64_t count = bytes / int64_t{sizeof(T)};
  for (const int64_t offset : offsets) {
    auto* target = reinterpret_cast<T*>(to + offset);
    const auto* update = reinterpret_cast<const T*>(from);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma GCC ivdep
      for (int64_t lane = 0; lane < kLanes; ++lane)
        target[i + lane] = combined<kMode>(target[i + lane], update[i + lane]);
    }
    for (; i < count; ++i) target[i] = combined<kMode>(target[i], update[i]);
    from += stride;
  }
}

using Update = decltype(&scatter_runs);

// Null for the types that the CPU does not compute in.
Update update_for(ScatterMode mode, DType dtype) {
  using enum ScatterMode;
  if (mode == Replace) return scatter_runs;
  return visit(dtype, [&]<class T>(T) -> Update {
    if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && !is_rare(dtype_of<T>())) {
      // Integers wrap, so their sign matters only to their order.
      using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                                   std::type_identity<T>>::type;
      if (mode == Max || mode == Min) return mode == Max ? reduce_runs<Max, T> : reduce_runs<Min, T>;
      return mode == Add ? reduce_runs<Add, Wrapping> : reduce_runs<Multiply, Wrapping>;
    }
    return nullptr;
  });
}

// Updates that may meet belong to one task, which applies them in order.
class Scatter final : public Kernel {
 public:
  Scatter(const Problem& problem, Locator locator, Update update)
      : locator_(std::move(locator)), update_(update), bytes_(problem.outputs[0].bytes()) {
    constexpr int64_t kLeastSliceBytes = 1024;
    if (locator_.disjoint_stretches() == 1)
      slices_ = std::clamp<int64_t>(locator_.run_bytes() / kLeastSliceBytes, 1, threads_of(problem));
  }

  bool may_overwrite(size_t input) const override { return input == 0; }

  void run(const Call& call) override {
    ThreadPool& pool = pool_of(call.stream);
    auto* y = call.out<std::byte>();
    if (y != call.inputs[0]) {
      pool.for_ranges(ceil_div(bytes_, kAlignment), 8, [&](Range lines, int) {
        const int64_t begin = lines.begin * kAlignment;
        std::memcpy(y + begin, call.in<std::byte>(0) + begin,
                    std::min(bytes_, lines.end * kAlignment) - begin);
      });
    }
    if (locator_.runs() == 0 || locator_.run_bytes() == 0) return;
    const int64_t stretch = locator_.runs() / locator_.disjoint_stretches();
    const int64_t cycles = stretch * locator_.cycles_per_run() / slices_;
    pool.for_ranges(locator_.disjoint_stretches() * slices_, cycles, [&](Range tasks, int) {
      if (slices_ == 1)
        return apply(call, {tasks.begin * stretch, tasks.end * stretch}, {0, locator_.run_bytes()});
      for (int64_t slice = tasks.begin; slice < tasks.end; ++slice)
        apply(call, {0, stretch}, part_of(locator_.run_bytes(), slices_, slice, kAlignment));
    });
  }

 private:
  void apply(const Call& call, Range runs, Range bytes) const {
    const int64_t stride = locator_.run_bytes();
    locator_.for_each_block(call.inputs[1], runs, [&](int64_t first, Offsets offsets) {
      update_(call.in<std::byte>(2) + first * stride + bytes.begin, stride, offsets, bytes.size(),
              call.out<std::byte>() + bytes.begin);
    });
  }

  Locator locator_;
  Update update_;
  int64_t bytes_;
  int64_t slices_ = 1;  // Of each run, where there is but one stretch.
};

KernelPtr scatter_by(const Problem& problem, Locator locator) {
  const Update update = update_for(problem.param.as<schema::ScatterParam>().mode, problem.outputs[0].dtype);
  return update == nullptr ? nullptr : std::make_unique<Scatter>(problem, std::move(locator), update);
}

KernelPtr gather_slices(const Problem& problem) {
  const int64_t axis = normalize_axis(problem.param.as<schema::AxisParam>().axis, problem.inputs[0].rank());
  return gather_by(locate_tuples(problem, axis, 1, problem.inputs[1].count(), true));
}

KernelPtr gather_nd(const Problem& problem) {
  return gather_by(locate_nd(problem, problem.param.as<schema::GatherNDParam>().batch_axes));
}

KernelPtr scatter_nd(const Problem& problem) {
  return scatter_by(problem, locate_nd(problem, 0));
}

KernelPtr elements(const Problem& problem) {
  return index_elements(problem, problem.inputs[1].shape);
}

}  // namespace

KernelPtr index_elements(const Problem& problem, const Shape& stored_indices) {
  if (problem.inputs.size() == 2)
    return gather_by(locate_elements(problem, problem.param.as<schema::AxisParam>().axis, stored_indices));
  return scatter_by(problem,
                    locate_elements(problem, problem.param.as<schema::ScatterParam>().axis, stored_indices));
}

Algorithms indexing_algorithms() {
  return {{"Gather", "runs", gather_slices},
          {"GatherElements", "runs", elements},
          {"GatherND", "runs", gather_nd},
          {"ScatterElements", "runs", elements},
          {"ScatterND", "runs", scatter_nd}};
}

}  // namespace graven::dnn::cpu
