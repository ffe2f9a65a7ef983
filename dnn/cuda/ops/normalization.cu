#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/ops/normalization.h"

namespace graven::dnn::cuda {
namespace {

template <class T, int N>
void softmax(const Queue& queue, const Softmax& s) {
  using W = Wide<T>;
  const Adjacent adjacent = s.split.inner == 1 ? Adjacent::Elements : Adjacent::Lines;
  for_each_line(queue, s.split.lines(), s.split.extent / N, adjacent,
                [s] __device__(const ThreadGroup& threads, int64_t line) {
                  const int64_t start = s.split.line_start(line);
                  const auto for_own = [&](auto visit) {
                    for (int64_t i = threads.rank * N; i < s.split.extent; i += threads.size * N)
                      visit(start + i * s.split.inner, load<T, N>(s.x, start + i * s.split.inner));
                  };
                  W largest = -INFINITY, sum = 0;
                  for_own([&](int64_t, const Vector<W, N>& x) {
                    for (W value : x.lanes) largest = fmax(largest, value);
                  });
                  largest = threads.largest(largest);
                  for_own([&](int64_t, const Vector<W, N>& x) {
                    for (W value : x.lanes) sum += exp(value - largest);
                  });
                  sum = threads.sum(sum);
                  const W factor = s.log ? log(sum) : 1 / sum;
                  if (threads.is_spare) return;
                  for_own([&](int64_t offset, const Vector<W, N>& x) {
                    store<T>(s.y, offset, generate<N>([&](int i) {
                               return s.log ? x[i] - largest - factor : exp(x[i] - largest) * factor;
                             }));
                  });
                });
}

// A thread keeps its first few vectors in registers, which for most rows is all that it has.
template <class T, int N, bool kAdds>
void layer_norm(const Queue& queue, const LayerNorm& n) {
  using Values = Vector<Wide<T>, N>;
  for_each_line(queue, n.rows, n.length / N, Adjacent::Elements,
                [n] __device__(const ThreadGroup& threads, int64_t row) {
                  constexpr int kKept = 4;
                  const int64_t start = row * n.length, step = threads.size * N;
                  const auto column_of = [&](int64_t turn) { return threads.rank * N + turn * step; };
                  const auto read = [&](int64_t column) {
                    auto x = load_stored<T, N>(n.x, start + column);
                    if constexpr (kAdds) x += load_stored<T, N>(n.residual, start + column);
                    return x;
                  };
                  const auto kept = generate<kKept>([&](int turn) {
                    return column_of(turn) < n.length ? read(column_of(turn)) : Vector<T, N>{};
                  });
                  const auto for_own = [&](auto visit) {
                    GRAVEN_UNROLL
                    for (int turn = 0; turn < kKept; ++turn) {
                      if (column_of(turn) < n.length) visit(column_of(turn), widen(kept[turn]));
                    }
#pragma unroll 1
                    for (int64_t i = column_of(kKept); i < n.length; i += step) visit(i, widen(read(i)));
                  };
                  Values sums{}, squares{};
                  for_own([&](int64_t, const Values& x) { sums += x; });
                  const Wide<T> mean = n.rms ? 0 : threads.sum(sum_of(sums)) / n.length;
                  for_own([&](int64_t, Values x) {
                    x += splat<N>(-mean);
                    multiply_add(squares, x, x);
                  });
                  const Wide<T> scale =
                      1 / sqrt(threads.sum(sum_of(squares)) / n.length + static_cast<Wide<T>>(n.epsilon));
                  if (threads.is_spare) return;
                  for_own([&](int64_t column, const Values& x) {
                    Values y = n.beta != nullptr ? load<T, N>(n.beta, column) : Values{};
                    multiply_add(y, generate<N>([&](int i) { return (x[i] - mean) * scale; }),
                                 n.gamma != nullptr ? load<T, N>(n.gamma, column) : splat<N>(Wide<T>{1}));
                    store<T>(n.y, start + column, y);
                  });
                  if (!threads.leads()) return;
                  store<Wide<T>>(n.mean, row, mean);
                  store<Wide<T>>(n.scale, row, scale);
                });
}

}  // namespace

void run(const Queue& queue, const Softmax& s) {
  visit_float_lanes(s.dtype, s.split.inner == 1 ? s.split.extent : 1,
                    [&]<class T, int N>(T, Lanes<N>) { softmax<T, N>(queue, s); });
}

void run(const Queue& queue, const LayerNorm& n) {
  visit_float_lanes(n.dtype, n.length, [&]<class T, int N>(T, Lanes<N>) {
    (n.residual != nullptr ? layer_norm<T, N, true> : layer_norm<T, N, false>)(queue, n);
  });
}

}  // namespace graven::dnn::cuda
