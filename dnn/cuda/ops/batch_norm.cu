// Each direction reads its tensors twice: for two sums per channel, and to apply the formula that those give.
#include "dnn/cuda/common/convert.cuh"
#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/ops/batch_norm.h"

namespace graven::dnn::cuda {
namespace {

using Sums = Vector<double, 2>;

// result = slope * (x - centre) + weight * dy + shift, as four arrays over the channels.
template <class W>
struct Formula {
  W *centre, *slope, *weight, *shift;

  Formula(const Channels& channels, void* workspace)
      : centre(reinterpret_cast<W*>(static_cast<Sums*>(workspace) + channels.parts * channels.kept.count())),
        slope(centre + channels.kept.count()),
        weight(slope + channels.kept.count()),
        shift(weight + channels.kept.count()) {}

  __device__ void set(int64_t c, double mean, double of_x, double of_dy, double constant) const {
    centre[c] = mean;
    slope[c] = of_x;
    weight[c] = of_dy;
    shift[c] = constant + (static_cast<W>(mean) - mean) * of_x;  // Makes up for the centre's rounding.
  }
};

bool is_channels_last(const Channels& channels) {
  return channels.kept.strides[channels.kept.rank - 1] == 1;
}

// With d = x - centre(channel), sums d and d * d, or with kGradient dy and dy * d. A line is N channels.
template <class T, int N, bool kGradient, class Centre>
void sum_parts(const Queue& queue, const Channels& g, const void* x, const void* dy, Centre centre,
               Sums* sums) {
  const int64_t lines = g.kept.count() / N, count = g.reduced.count(),
                length = (count + g.parts - 1) / g.parts;
  const Adjacent adjacent = is_channels_last(g) ? Adjacent::Lines : Adjacent::Elements;
  for_each_line(
      queue, lines * g.parts, length, adjacent, [=] __device__(const ThreadGroup& threads, int64_t index) {
        constexpr int kBatch = 4;
        const int64_t channel = index % lines * N, start = g.kept(channel);
        const int64_t begin = index / lines * length, end = min(begin + length, count);
        const auto centres = generate<N>([&](int lane) { return centre(channel + lane); });
        Vector<double, N> plain{}, products{};
#pragma unroll 1
        for (int64_t i = begin + threads.rank; i < end; i += kBatch * threads.size) {
          Vector<T, N> xs[kBatch], dys[kBatch];
          GRAVEN_UNROLL
          for (int turn = 0; turn < kBatch; ++turn) {
            const int64_t position = min(i + turn * threads.size, end - 1);
            const int64_t at = start + (N > 1 ? position * g.reduced.strides[0] : g.reduced(position));
            xs[turn] = load_stored<T, N>(x, at);
            if (kGradient) dys[turn] = load_stored<T, N>(dy, at);
          }
          GRAVEN_UNROLL
          for (int turn = 0; turn < kBatch; ++turn) {
            if (i + turn * threads.size >= end) break;
            const auto d = generate<N>([&](int lane) { return Wide<T>(xs[turn][lane]) - centres[lane]; });
            const auto term =
                generate<N>([&](int lane) { return kGradient ? Wide<T>(dys[turn][lane]) : d[lane]; });
            plain += term;
            multiply_add(products, term, d);
          }
        }
        plain = threads.combine(plain, Plus{});
        products = threads.combine(products, Plus{});
        if (!threads.leads()) return;
        GRAVEN_UNROLL
        for (int lane = 0; lane < N; ++lane) sums[index * N + lane] = {plain[lane], products[lane]};
      });
}

// Calls finish(channel, its sums).
template <class Finish>
void join_parts(const Queue& queue, const Channels& g, const Sums* sums, Finish finish) {
  const int64_t channels = g.kept.count(), parts = g.parts;
  for_each_line(queue, channels, parts, Adjacent::Lines,
                [=] __device__(const ThreadGroup& threads, int64_t c) {
                  Sums total{};
                  for (int64_t part = threads.rank; part < parts; part += threads.size)
                    total += sums[part * channels + c];
                  total = threads.combine(total, Plus{});
                  if (threads.leads()) finish(c, total);
                });
}

// dy may be null.
template <class T, int N>
void apply(const Queue& queue, const Indexer& channel_at, const Formula<Wide<T>>& formula, const void* x,
           const void* dy, void* y) {
  for_each(queue, channel_at.count() / N, [=] __device__(int64_t index) {
    const int64_t position = index * N, c = channel_at(position);
    const auto of_channels = [&](const Wide<T>* values) {
      return generate<N>([&](int i) { return values[c + i]; });
    };
    const auto values = load<T, N>(x, position), centre = of_channels(formula.centre);
    auto result = of_channels(formula.shift);
    if (dy != nullptr) multiply_add(result, load<T, N>(dy, position), of_channels(formula.weight));
    multiply_add(result, generate<N>([&](int i) { return values[i] - centre[i]; }),
                 of_channels(formula.slope));
    store<T>(y, position, result);
  });
}

// The sums are taken about each channel's first element, so that a large mean cancels nothing.
template <class T, int N>
void normalize(const Queue& queue, const BatchNorm& n) {
  const Formula<Wide<T>> formula(n.channels, n.workspace);
  auto* parts = static_cast<Sums*>(n.workspace);
  const int64_t count = n.channels.reduced.count();
  const auto first = [x = n.x, kept = n.channels.kept, count] __device__(int64_t c) -> double {
    const double value = count > 0 ? load<T>(x, kept(c)) : 0;
    return isfinite(value) ? value : 0;
  };
  if (n.training) sum_parts<T, N, false>(queue, n.channels, n.x, nullptr, first, parts);
  join_parts(queue, n.channels, parts, [=] __device__(int64_t c, const Sums& sums) {
    const DType dtype = n.channels.statistics_dtype;
    const auto read = [&](const void* data) { return load_any<double>(data, dtype, c); };
    const auto write = [&](void* data, double value) { store_any(data, dtype, c, value); };
    const double offset = sums[0] / count;
    const double mean = n.training ? first(c) + offset : read(n.mean);
    const double variance = n.training ? sums[1] / count - offset * offset : read(n.variance);
    const double scale = 1 / sqrt(variance + n.epsilon);
    formula.set(c, mean, scale * read(n.gamma), 0, read(n.beta));
    if (!n.training) return;
    write(n.batch_mean, mean);
    write(n.batch_scale, scale);
    if (n.mean == nullptr) return;
    write(n.new_mean, (1 - n.momentum) * read(n.mean) + n.momentum * mean);
    write(n.new_variance, (1 - n.momentum) * read(n.variance) + n.momentum * variance * count / (count - 1));
  });
  apply<T, N>(queue, n.channels.channel_at, formula, n.x, nullptr, n.y);
}

template <class T, int N>
void differentiate(const Queue& queue, const BatchNormBackward& n) {
  const Formula<Wide<T>> formula(n.channels, n.workspace);
  auto* parts = static_cast<Sums*>(n.workspace);
  const int64_t count = n.channels.reduced.count();
  const DType dtype = n.channels.statistics_dtype;
  const auto mean = [means = n.mean, dtype] __device__(int64_t c) -> double {
    return load_any<double>(means, dtype, c);
  };
  sum_parts<T, N, true>(queue, n.channels, n.x, n.dy, mean, parts);
  join_parts(queue, n.channels, parts, [=] __device__(int64_t c, const Sums& sums) {
    const double scale = load_any<double>(n.scale, dtype, c),
                 weight = scale * load_any<double>(n.gamma, dtype, c);
    const double dbeta = sums[0], dgamma = sums[1] * scale;
    store_any(n.dgamma, dtype, c, dgamma);
    store_any(n.dbeta, dtype, c, dbeta);
    formula.set(c, mean(c), -weight * scale * dgamma / count, weight, -weight * dbeta / count);
  });
  apply<T, N>(queue, n.channels.channel_at, formula, n.x, n.dy, n.dx);
}

// Vectors need the channels side by side, and their pixels evenly spaced.
int64_t vector_extent(const Channels& g) {
  return is_channels_last(g) && g.reduced.rank == 1 ? g.kept.extents[g.kept.rank - 1] : 1;
}

}  // namespace

void run(const Queue& queue, const BatchNorm& n) {
  visit_float_lanes(n.channels.dtype, vector_extent(n.channels),
                    [&]<class T, int N>(T, Lanes<N>) { normalize<T, N>(queue, n); });
}

void run(const Queue& queue, const BatchNormBackward& n) {
  visit_float_lanes(n.channels.dtype, vector_extent(n.channels),
                    [&]<class T, int N>(T, Lanes<N>) { differentiate<T, N>(queue, n); });
}

}  // namespace graven::dnn::cuda
