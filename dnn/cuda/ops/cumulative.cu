#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/parallel.h"
#include "dnn/cuda/ops/portable.cuh"

namespace graven::dnn::cuda {
namespace {

// A first launch sums each chunk. The second starts each from the sums of those before it.
template <class Total>
void sum_as(const Queue& queue, const portable::Cumulative& sum, int64_t lines, int64_t chunks,
            const Io<double>& io) {
  const int64_t extent = sum.x.extent, length = (extent + chunks - 1) / chunks;
  for (const bool writes : {false, true}) {
    for_each(queue, chunks * lines, [=] __device__(int64_t item) {
      Total* const totals = io.scratch<Total>();
      const int64_t line = item % lines, chunk = item / lines, start = sum.x.line_start(line);
      Total total = 0;
      for (int64_t earlier = 0; writes && earlier < chunk; ++earlier) total += totals[earlier * lines + line];
      for (int64_t i = chunk * length; i < min(extent, (chunk + 1) * length); ++i) {
        const int64_t at = start + (sum.reverse ? extent - 1 - i : i) * sum.x.inner;
        const Total next = total + io.load<Total>(0, at);
        if (writes) io.store(0, at, sum.exclusive ? total : next);
        total = next;
      }
      if (!writes) totals[item] = total;
    });
  }
}

}  // namespace

void sum_in_chunks(const Queue& queue, const portable::Cumulative& sum, int64_t lines, int64_t chunks,
                   const portable::Operands& operands) {
  // Integers wrap, and a long sum of floats must not drift.
  (operands.inputs[0].is_float ? sum_as<double> : sum_as<uint64_t>)(queue, sum, lines, chunks, {operands});
}

}  // namespace graven::dnn::cuda
