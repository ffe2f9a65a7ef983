#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/ops/parallel.h"

namespace graven::dnn::cuda {
namespace {

constexpr int kRows = 4;

// A thread group takes one column for a few rows, which share each weight that it reads.
template <class T, int N>
void multiply(const Queue& queue, const portable::StateGemm& g, const void* weights, Wide<T>* rows) {
  const Adjacent adjacent = g.k_stride == 1 ? Adjacent::Elements : Adjacent::Lines;
  for_each_line(
      queue, blocks_for(g.m, kRows) * g.n, g.k / N, adjacent,
      [=] __device__(const ThreadGroup& threads, int64_t line) {
        const int64_t first_row = line / g.n * kRows, column = line % g.n;
        const auto row = [&](int i) { return rows + min(first_row + i, g.m - 1) * g.row_stride; };
        Vector<Wide<T>, N> sums[kRows] = {};
#pragma unroll 2
        for (int64_t k = threads.rank * N; k < g.k; k += threads.size * N) {
          const auto weight = load<T, N>(weights, g.first_weight + column * g.n_stride + k * g.k_stride);
          GRAVEN_UNROLL
          for (int i = 0; i < kRows; ++i) multiply_add(sums[i], load<Wide<T>, N>(row(i), g.from + k), weight);
        }
        const auto totals = threads.combine(generate<kRows>([&](int i) { return sum_of(sums[i]); }), Plus{});
        GRAVEN_UNROLL
        for (int i = 0; i < kRows; ++i) {
          if (threads.leads() && first_row + i < g.m) row(i)[g.to + column] = totals[i];
        }
      });
}

}  // namespace

void multiply_state(const Queue& queue, const portable::StateGemm& g, const portable::Operands& operands) {
  const portable::Operand& weights = operands.inputs[portable::StateGemm::kWeights];
  visit_float(weights.dtype, [&]<class T>(T) {
    constexpr int kWidth = kLanes<Wide<T>>;
    const bool has_vectors =
        g.k_stride == 1 && (g.k | g.row_stride | g.from | g.first_weight | g.n_stride) % kWidth == 0;
    (has_vectors ? multiply<T, kWidth> : multiply<T, 1>)(queue, g, weights.data,
                                                         static_cast<Wide<T>*>(operands.workspace));
  });
}

}  // namespace graven::dnn::cuda
