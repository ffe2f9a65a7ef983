#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/gemm/dot.h"

namespace graven::dnn::cuda {
namespace {

template <class T, int N>
void multiply(const Queue& queue, const DotProducts& p) {
  const Adjacent adjacent = p.b.depth_stride == 1 && p.depth > kWarp ? Adjacent::Elements : Adjacent::Lines;
  const int64_t count = p.batch * p.rows * p.columns;
  for_each_line(queue, count, p.depth / N, adjacent, [p] __device__(const Team& team, int64_t position) {
    const int64_t column = position % p.columns, row = position / p.columns % p.rows;
    const int64_t matrix = position / p.columns / p.rows;
    const int64_t a = p.a.matrix(matrix) * p.rows * p.depth + row * p.a.outer_stride;
    const int64_t b = p.b.matrix(matrix) * p.columns * p.depth + column * p.b.outer_stride;
    Vector<Wide<T>, N> sums{};
#pragma unroll 4
    for (int64_t k = team.member * N; k < p.depth; k += team.size * N) {
      multiply_add(sums, load<T, N>(p.a.data, a + k * p.a.depth_stride),
                   load<T, N>(p.b.data, b + k * p.b.depth_stride));
    }
    const Wide<T> sum = team.sum(sum_of(sums));
    if (team.leads()) finish<T>(p.epilogue, p.y, position, column, splat<1>(sum));
  });
}

}  // namespace

void run(const Queue& queue, const DotProducts& p) {
  visit_any_lanes(p.dtype, p.a.depth_stride == 1 && p.b.depth_stride == 1 ? p.depth : 1,
                  [&]<class T, int N>(T, Lanes<N>) { multiply<T, N>(queue, p); });
}

}  // namespace graven::dnn::cuda
