#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/gemm/dot.h"

namespace graven::dnn::cuda {
namespace {

template <class T, int N>
void multiply(const Queue& queue, const DotProducts& p) {
  const Adjacent adjacent = p.b.k_stride == 1 && p.k > kWarp ? Adjacent::Elements : Adjacent::Lines;
  const int64_t count = p.batch * p.m * p.n;
  for_each_line(queue, count, p.k / N, adjacent,
                [p] __device__(const ThreadGroup& threads, int64_t position) {
                  const int64_t column = position % p.n, row = position / p.n % p.m;
                  const int64_t matrix = position / p.n / p.m;
                  const int64_t a = p.a.matrix(matrix) * p.m * p.k + row * p.a.outer_stride;
                  const int64_t b = p.b.matrix(matrix) * p.n * p.k + column * p.b.outer_stride;
                  Vector<Wide<T>, N> sums{};
#pragma unroll 4
                  for (int64_t i = threads.rank * N; i < p.k; i += threads.size * N) {
                    multiply_add(sums, load<T, N>(p.a.data, a + i * p.a.k_stride),
                                 load<T, N>(p.b.data, b + i * p.b.k_stride));
                  }
                  const Wide<T> sum = threads.sum(sum_of(sums));
                  if (threads.leads()) finish<T>(p.epilogue, p.y, position, column, splat<1>(sum));
                });
}

}  // namespace

void run(const Queue& queue, const DotProducts& p) {
  visit_any_lanes(p.dtype, p.a.k_stride == 1 && p.b.k_stride == 1 ? p.k : 1,
                  [&]<class T, int N>(T, Lanes<N>) { multiply<T, N>(queue, p); });
}

}  // namespace graven::dnn::cuda
