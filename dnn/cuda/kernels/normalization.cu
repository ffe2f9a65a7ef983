#include "dnn/cuda/kernels/convert.cuh"
#include "dnn/cuda/kernels/normalization.h"
#include "dnn/cuda/kernels/team.cuh"

namespace graven::dnn::cuda {
namespace {

template <class T, int N>
void softmax(const Queue& queue, const Softmax& s) {
  using W = Wide<T>;
  const Adjacent adjacent = s.split.inner == 1 ? Adjacent::Elements : Adjacent::Lines;
  for_each_line(queue, s.split.lines(), s.split.extent / N, adjacent,
                [s] __device__(const Team& team, int64_t line) {
                  const int64_t start = s.split.line_start(line);
                  const auto for_own = [&](auto visit) {
                    for (int64_t i = team.member * N; i < s.split.extent; i += team.size * N)
                      visit(start + i * s.split.inner, load<T, N>(s.x, start + i * s.split.inner));
                  };
                  W largest = -INFINITY, sum = 0;
                  for_own([&](int64_t, const Vector<W, N>& x) {
                    for (W value : x.lanes) largest = fmax(largest, value);
                  });
                  largest = team.largest(largest);
                  for_own([&](int64_t, const Vector<W, N>& x) {
                    for (W value : x.lanes) sum += exp(value - largest);
                  });
                  sum = team.sum(sum);
                  const W factor = s.log ? log(sum) : 1 / sum;
                  if (team.is_spare) return;
                  for_own([&](int64_t offset, const Vector<W, N>& x) {
                    store<T>(s.y, offset, generate<N>([&](int i) {
                               return s.log ? x[i] - largest - factor : exp(x[i] - largest) * factor;
                             }));
                  });
                });
}

// A thread keeps its first few vectors in registers, which for most rows is all that it has.
template <class T, int N>
void layer_norm(const Queue& queue, const LayerNorm& n) {
  using Values = Vector<Wide<T>, N>;
  for_each_line(queue, n.rows, n.length / N, Adjacent::Elements,
                [n] __device__(const Team& team, int64_t row) {
                  constexpr int kKept = 4;
                  const int64_t start = row * n.length, step = team.size * N;
                  const auto column_of = [&](int64_t turn) { return team.member * N + turn * step; };
                  const auto kept = generate<kKept>([&](int turn) {
                    return column_of(turn) < n.length ? load_stored<T, N>(n.x, start + column_of(turn))
                                                      : Vector<T, N>{};
                  });
                  const auto for_own = [&](auto visit) {
                    GRAVEN_UNROLL
                    for (int turn = 0; turn < kKept; ++turn) {
                      if (column_of(turn) < n.length) visit(column_of(turn), widen(kept[turn]));
                    }
#pragma unroll 1
                    for (int64_t i = column_of(kKept); i < n.length; i += step)
                      visit(i, load<T, N>(n.x, start + i));
                  };
                  Values sums{}, squares{};
                  for_own([&](int64_t, const Values& x) { sums += x; });
                  const Wide<T> mean = n.rms ? 0 : team.sum(sum_of(sums)) / n.length;
                  for_own([&](int64_t, Values x) {
                    x += splat<N>(-mean);
                    multiply_add(squares, x, x);
                  });
                  const Wide<T> scale =
                      1 / sqrt(team.sum(sum_of(squares)) / n.length + static_cast<Wide<T>>(n.epsilon));
                  if (team.is_spare) return;
                  for_own([&](int64_t column, const Values& x) {
                    Values y = n.beta != nullptr ? load<T, N>(n.beta, column) : Values{};
                    multiply_add(y, generate<N>([&](int i) { return (x[i] - mean) * scale; }),
                                 n.gamma != nullptr ? load<T, N>(n.gamma, column) : splat<N>(Wide<T>{1}));
                    store<T>(n.y, start + column, y);
                  });
                  if (!team.leads()) return;
                  store<Wide<T>>(n.mean, row, mean);
                  store<Wide<T>>(n.scale, row, scale);
                });
}

// Leaves each channel's mean, scale and shift in the workspace, and then applies them.
template <class T>
void batch_norm(const Queue& queue, const BatchNorm& n) {
  const int64_t count = n.training ? n.reduced.count() : 0;
  const Adjacent adjacent = n.kept.strides[n.kept.rank - 1] == 1 ? Adjacent::Lines : Adjacent::Elements;
  for_each_line(queue, n.kept.count(), count, adjacent, [n, count] __device__(const Team& team, int64_t c) {
    const auto read = [&](const void* data) { return load_any<double>(data, n.statistics_dtype, c); };
    const auto write = [&](void* data, double value) { store_any(data, n.statistics_dtype, c, value); };
    const auto mean_of = [&, start = n.kept(c)](auto term) {
      double sum = 0;
      for (int64_t i = team.member; i < count; i += team.size)
        sum += term(load<T>(n.x, start + n.reduced(i)));
      return team.sum(sum) / count;
    };
    const double mean = n.training ? mean_of([](double x) { return x; }) : read(n.mean);
    const double variance =
        n.training ? mean_of([&](double x) { return (x - mean) * (x - mean); }) : read(n.variance);
    if (!team.leads()) return;
    const double scale = 1 / sqrt(variance + n.epsilon);
    n.workspace[3 * c] = mean;
    n.workspace[3 * c + 1] = scale * read(n.gamma);
    n.workspace[3 * c + 2] = read(n.beta);
    if (!n.training) return;
    write(n.batch_mean, mean);
    write(n.batch_scale, scale);
    if (n.mean == nullptr) return;
    write(n.new_mean, (1 - n.momentum) * read(n.mean) + n.momentum * mean);
    write(n.new_variance, (1 - n.momentum) * read(n.variance) + n.momentum * variance * count / (count - 1));
  });
  for_each(queue, n.channel_at.count(), [n] __device__(int64_t position) {
    const double* channel = n.workspace + 3 * n.channel_at(position);
    store<T>(n.y, position,
             static_cast<Wide<T>>((load<T>(n.x, position) - channel[0]) * channel[1] + channel[2]));
  });
}

}  // namespace

void run(const Queue& queue, const Softmax& s) {
  visit_float_lanes(s.dtype, s.split.inner == 1 ? s.split.extent : 1,
                    [&]<class T, int N>(T, Lanes<N>) { softmax<T, N>(queue, s); });
}

void run(const Queue& queue, const LayerNorm& n) {
  visit_float_lanes(n.dtype, n.length, [&]<class T, int N>(T, Lanes<N>) { layer_norm<T, N>(queue, n); });
}

void run(const Queue& queue, const BatchNorm& norm) {
  visit_float(norm.dtype, [&]<class T>(T) { batch_norm<T>(queue, norm); });
}

}  // namespace graven::dnn::cuda
