#include <limits>

#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/loops/reduce.h"
#include "dnn/math/elemwise.h"

namespace graven::dnn::cuda {
namespace {

using schema::ReduceMode;

// The rarer modes share their code.
template <class W>
struct Combine {
  ReduceMode mode;

  __device__ W operator()(W a, W b) const {
    using Wrapping = std::conditional_t<std::is_integral_v<W>, uint64_t, W>;
    switch (mode) {
      case ReduceMode::Min: return math::minimum(a, b);
      case ReduceMode::Product: return static_cast<Wrapping>(a) * static_cast<Wrapping>(b);
      default: return static_cast<Wrapping>(a) + static_cast<Wrapping>(b);
    }
  }
};

template <class T>
Wide<T> identity_of(ReduceMode mode) {
  if (mode != ReduceMode::Max && mode != ReduceMode::Min) return mode == ReduceMode::Product ? 1 : 0;
  if constexpr (std::is_integral_v<T>) {
    return mode == ReduceMode::Max ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
  } else {
    return mode == ReduceMode::Max ? -INFINITY : INFINITY;
  }
}

// Combines value_at(i) from `begin` up to `end`.
template <int N, class W, class ValueAt>
__device__ Vector<W, N> reduce_range(const ThreadGroup& threads, ReduceMode mode, W identity, int64_t begin,
                                     int64_t end, ValueAt value_at) {
  const auto reduce_by = [&](auto combine) {
    Vector<W, N> total = splat<N>(identity);
    // Several reads at once, none of which waits for a test of the bound.
    constexpr int kBatch = 4;
#pragma unroll 1
    for (int64_t i = begin + threads.rank; i < end; i += kBatch * threads.size) {
      const auto values =
          generate<kBatch>([&](int turn) { return value_at(min(i + turn * threads.size, end - 1)); });
      GRAVEN_UNROLL
      for (int turn = 0; turn < kBatch; ++turn) {
        if (i + turn * threads.size < end)
          total = generate<N>([&](int lane) { return combine(total[lane], values[turn][lane]); });
      }
    }
    return threads.combine(total, combine);
  };
  if (std::is_floating_point_v<W> && (mode == ReduceMode::Sum || mode == ReduceMode::Mean))
    return reduce_by(Plus{});
  return mode == ReduceMode::Max ? reduce_by([](W a, W b) { return math::maximum(a, b); })
                                 : reduce_by(Combine<W>{mode});
}

template <class T, int N>
__device__ void store_result(const Reduction& r, int64_t line, int64_t count, Vector<Wide<T>, N> total) {
  if (r.mode == ReduceMode::Mean && (count > 0 || !std::is_integral_v<T>))
    total = generate<N>([&](int lane) { return total[lane] / static_cast<Wide<T>>(count); });
  store<T>(r.y, line * N, total);
}

// A line is N neighbouring results.
template <class T, int N>
void reduce(const Queue& queue, const Reduction& r, Adjacent adjacent) {
  using Total = Vector<Wide<T>, N>;
  const Wide<T> identity = identity_of<T>(r.mode);
  const int64_t lines = r.kept.count() / N;
  const int64_t count = r.reduced.count();
  const int64_t length = (count + r.parts - 1) / r.parts;
  for_each_line(
      queue, lines * r.parts, length, adjacent, [=] __device__(const ThreadGroup& threads, int64_t index) {
        const int64_t line = index % lines, begin = index / lines * length, start = r.kept(line * N);
        const int64_t stride = r.reduced.strides[0];
        const auto reduce_with = [&](auto offset_of) {
          return reduce_range<N>(threads, r.mode, identity, begin, min(begin + length, count),
                                 [&](int64_t i) { return load<T, N>(r.x, start + offset_of(i)); });
        };
        const Total total = r.reduced.rank == 1 ? reduce_with([&](int64_t i) { return i * stride; })
                                                : reduce_with([&](int64_t i) { return r.reduced(i); });
        if (!threads.leads()) return;
        r.parts == 1 ? store_result<T>(r, line, count, total)
                     : void(static_cast<Total*>(r.workspace)[index] = total);
      });
  if (r.parts == 1) return;
  for_each_line(
      queue, lines, r.parts, Adjacent::Lines, [=] __device__(const ThreadGroup& threads, int64_t line) {
        const Total total = reduce_range<N>(threads, r.mode, identity, 0, r.parts, [&](int64_t part) {
          return static_cast<const Total*>(r.workspace)[part * lines + line];
        });
        if (threads.leads()) store_result<T>(r, line, count, total);
      });
}

}  // namespace

int64_t parts_for(int64_t results, int64_t length, const Hardware& hardware) {
  constexpr int64_t kShortestToSplit = 2048, kShortestPart = 256, kResultsPerMultiprocessor = 256;
  if (length < kShortestToSplit) return 1;
  const int64_t to_fill_chip = kResultsPerMultiprocessor * hardware.multiprocessors / results;
  return std::clamp<int64_t>(std::min(to_fill_chip, length / kShortestPart), 1, 1024);
}

void run(const Queue& queue, const Reduction& r) {
  const int last = r.kept.rank - 1;
  const bool keeps_last_axis = r.kept.strides[last] == 1;
  visit_any_lanes(r.dtype, keeps_last_axis ? r.kept.extents[last] : 1, [&]<class T, int N>(T, Lanes<N>) {
    reduce<T, N>(queue, r, keeps_last_axis ? Adjacent::Lines : Adjacent::Elements);
  });
}

}  // namespace graven::dnn::cuda
