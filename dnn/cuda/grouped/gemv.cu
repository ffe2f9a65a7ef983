#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/grouped/selection.cuh"
#include "dnn/cuda/narrow/widen.cuh"

namespace graven::dnn::cuda {
namespace {

// A group of threads computes one result.
template <class T, bool kIsQuantized>
void multiply_rows(const Queue& queue, const GroupedGemm& g) {
  constexpr int N = kIsQuantized ? kChunk : kLanes<T>;
  const Backend backend{queue.fault};
  const auto dot = [g, backend] __device__(const ThreadGroup& threads, int64_t result) {
    const int selection = result / g.n;
    const int64_t row = group_of(g, backend, selection) * g.n + (result - int64_t{selection} * g.n);
    const T* const x = row_of_x<T>(g, selection);
    Vector<float, N> sums{};
#pragma unroll 4
    for (int column = threads.rank * N; column < g.k; column += threads.size * N) {
      if constexpr (kIsQuantized) {
        multiply_add(sums, load_chunk<T>(x, column), load_weights<N>(g.quantized, row, column));
      } else {
        multiply_add(sums, load<T, N>(x, column), load<T, N>(g.floats, row * g.k + column));
      }
    }
    const float sum = threads.sum(sum_of(sums));
    if (threads.leads()) store<T>(g.y, result, sum);
  };
  for_each_line(queue, int64_t{g.selections} * g.n, g.k / N, Adjacent::Elements, dot);
}

}  // namespace

void multiply_each(const Queue& queue, const GroupedGemm& gemm) {
  visit_short_float(gemm.dtype, [&]<class T>(T) {
    (gemm.floats == nullptr ? multiply_rows<T, true> : multiply_rows<T, false>)(queue, gemm);
  });
}

}  // namespace graven::dnn::cuda
