// Every gather and scatter: a block of indices becomes offsets into x, and then the runs there are moved.
#include "dnn/cpu/ops/indexing.h"

#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/locator.h"
#include "dnn/cpu/ops/runs.h"
#include "dnn/geometry.h"
#include "schema/indexing.h"
#include "schema/tensor.h"

namespace graven::dnn::cpu {
namespace {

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
  std::vector<Locator::IndexedAxis> indexed(depth);
  for (int64_t d = 0; d < depth; ++d) indexed[d] = {shape[first + d], bytes_from(first + d + 1)};
  const Locator::GridAxis grid[] = {
      {element_count(shape.first(first)), bytes_from(first), are_shared ? 0 : tuples * depth},
      {tuples, 0, depth}};
  return {grid, indexed, bytes_from(first + depth), problem.inputs[1].dtype};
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
  std::vector<Locator::GridAxis> grid(x.rank());
  for (size_t i = 0; i < x.rank(); ++i)
    grid[i] = {indices.shape[i], strides[i], stored_indices[i] == 1 ? 0 : index_strides[i]};
  return {grid, {&indexed, 1}, size_of(x.dtype), indices.dtype};
}

KernelPtr gather_by(const Locator& locator) {
  return make_kernel([locator](const Call& call) {
    pool_of(call.stream).for_ranges(locator.runs(), locator.cycles_per_run(), [&](Range runs, int) {
      locator.gather(call.in<std::byte>(0), call.inputs[1], runs, call.out<std::byte>());
    });
  });
}

// Updates that may meet belong to one task, which applies them in order.
class Scatter final : public Kernel {
 public:
  Scatter(const Problem& problem, const Locator& locator, ScatterRuns update)
      : locator_(locator), update_(update), bytes_(problem.outputs[0].bytes()) {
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
  ScatterRuns update_;
  int64_t bytes_;
  int64_t slices_ = 1;  // Of each run, where there is but one stretch.
};

KernelPtr scatter_by(const Problem& problem, const Locator& locator) {
  const ScatterRuns update =
      scatter_function(problem.param.as<schema::ScatterParam>().mode, problem.outputs[0].dtype);
  return update == nullptr ? nullptr : std::make_unique<Scatter>(problem, locator, update);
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
  if (problem.is<op::GatherElements>())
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
