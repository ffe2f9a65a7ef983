#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/parallel.h"
#include "dnn/cuda/ops/portable.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr uint32_t kNowhere = ~0U;  // For an index that is out of range, which fails the run.

// Update i is `run` elements, and goes to the run of y that target_of(io, i) gives, or -1.
template <class Real, class TargetOf>
void scatter_runs(const Queue& queue, schema::ScatterMode mode, int64_t run, const KeySort& sort,
                  const Io<Real>& io, TargetOf target_of) {
  for_each(queue, sort.length, [=] __device__(int64_t update) {
    io.template scratch<uint64_t>()[update] = ~(static_cast<uint64_t>(target_of(update)) << 32 | update);
  });
  const uint64_t* keys = sort.run(queue, io.workspace).keys;
  for_each(queue, sort.length * run, [=] __device__(int64_t item) {
    const auto target_at = [&](int64_t place) { return static_cast<uint32_t>(~keys[place] >> 32); };
    const int64_t first = item / run, element = item - first * run;
    const uint32_t target = target_at(first);
    const bool goes_on = first + 1 < sort.length && target_at(first + 1) == target;
    const bool is_first = first == 0 || target_at(first - 1) != target;
    // Of those that replace each other, only the last counts.
    if (target == kNowhere || (mode == schema::ScatterMode::Replace ? goes_on : !is_first)) return;
    for (int64_t place = first; place < sort.length && target_at(place) == target; ++place)
      portable::update(io, mode, target * run + element, static_cast<uint32_t>(~keys[place]) * run + element);
  });
}

template <class Real>
void scatter_in(const Queue& queue, const portable::Scatter& s, const KeySort& sort, const Io<Real>& io) {
  scatter_runs(queue, s.mode, s.runs.run, sort, io, [=] __device__(int64_t update) {
    const int64_t start = s.runs.start(io, update);
    return start < 0 ? start : start / s.runs.run;
  });
}

template <class Real>
void scatter_in(const Queue& queue, const portable::ScatterElements& s, const KeySort& sort,
                const Io<Real>& io) {
  scatter_runs(queue, s.mode, 1, sort, io,
               [=] __device__(int64_t update) { return s.elements.offset(io, update); });
}

template <class Scatter>
void scatter_any(const Queue& queue, const Scatter& scatter, const KeySort& sort,
                 const portable::Operands& operands) {
  operands.outputs[0].dtype == DType::Float64
      ? scatter_in(queue, scatter, sort, Io<double>{operands, {queue.fault}})
      : scatter_in(queue, scatter, sort, Io<float>{operands, {queue.fault}});
}

}  // namespace

void scatter_sorted(const Queue& queue, const portable::Scatter& scatter, const KeySort& sort,
                    const portable::Operands& operands) {
  scatter_any(queue, scatter, sort, operands);
}

void scatter_sorted(const Queue& queue, const portable::ScatterElements& scatter, const KeySort& sort,
                    const portable::Operands& operands) {
  scatter_any(queue, scatter, sort, operands);
}

}  // namespace graven::dnn::cuda
