#include "dnn/cuda/attention/attention.h"
#include "dnn/cuda/common/thread_group.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kValuesPerLane = 4;

template <class T>
__device__ Wide<T> bias_of(const Attention& a, int64_t n, int64_t head, int64_t query, int64_t key) {
  const AttentionGeometry& g = a.geometry;
  if (!g.has_bias) return 0;
  const int64_t at = g.bias.at(n, head, query) + key * g.bias_key_stride;
  return a.has_float32_bias ? load<float>(a.bias, at) : load<T>(a.bias, at);
}

template <class T, int N>
__device__ Wide<T> score_of(const Attention& a, int64_t n, int64_t head, int64_t query, int64_t key) {
  const AttentionGeometry& g = a.geometry;
  const int64_t q = g.q.at(n, head, query), k = g.k.at(n, g.key_head_of(head), key);
  Vector<Wide<T>, N> products{};
  for (int64_t i = 0; i < g.size; i += N)
    multiply_add(products, load<T, N>(a.q, q + i), load<T, N>(a.k, k + i));
  return sum_of(products) * static_cast<Wide<T>>(g.scale);
}

// Each lane scores one key of a block, and then sums some columns of the values over the whole block.
template <class T, int N>
void attend(const Queue& queue, const Attention& a, bool only_nan_rows) {
  using W = Wide<T>;
  const int64_t parts = blocks_for(a.geometry.value_size, kWarp * kValuesPerLane);
  const int64_t warps = a.geometry.batch * a.geometry.heads * a.geometry.queries * parts;
  for_each(queue, warps * kWarp, [a, parts, only_nan_rows] __device__(int64_t thread) {
    const AttentionGeometry& g = a.geometry;
    const ThreadGroup warp{kWarp, 1, static_cast<int>(thread % kWarp)};
    const int64_t row = thread / kWarp / parts,
                  column = thread / kWarp % parts * kWarp * kValuesPerLane + warp.rank;
    const int64_t query = row % g.queries, head = row / g.queries % g.heads, n = row / g.queries / g.heads;
    const int64_t keys = g.visible_keys(query), values = g.v.at(n, g.key_head_of(head)) + column;
    const int64_t results = g.out.at(n, head, query) + column;
    if (only_nan_rows) {
      bool has_nan = false;
      for (int i = 0; i < kValuesPerLane && column + i * kWarp < g.value_size; ++i)
        has_nan = has_nan || isnan(load<T>(a.y, results + i * kWarp));
      if (!__any_sync(~0U, has_nan)) return;
    }
    W largest = -INFINITY, total = 0, sums[kValuesPerLane] = {};
    for (int64_t first = 0; first < keys; first += kWarp) {
      const int64_t own_key = first + warp.rank;
      const W bias = own_key < keys ? bias_of<T>(a, n, head, query, own_key) : -INFINITY;
      const bool is_masked = own_key >= keys || bias <= g.masking_bias;
      const W score = is_masked ? bias : score_of<T, N>(a, n, head, query, own_key) + bias;
      const unsigned excluded = __ballot_sync(~0U, g.excludes(bias));
      const W before = largest;
      largest = warp.largest(fmax(largest, score));
      const W shift = largest == -INFINITY ? 0 : largest;
      const W weight = exp(score - shift), decay = exp(before - shift);
      total = total * decay + weight;
      for (W& sum : sums) sum *= decay;
      for (int key = 0; key < min(keys - first, int64_t{kWarp}); ++key) {
        if ((excluded >> key & 1) != 0) continue;
        const W shared_weight = __shfl_sync(~0U, weight, key);
        GRAVEN_UNROLL
        for (int i = 0; i < kValuesPerLane; ++i) {
          if (column + i * kWarp < g.value_size)
            sums[i] += shared_weight * load<T>(a.v, values + (first + key) * g.v.row + i * kWarp);
        }
      }
    }
    total = warp.sum(total);
    GRAVEN_UNROLL
    for (int i = 0; i < kValuesPerLane; ++i) {
      if (column + i * kWarp < g.value_size)
        store<T>(a.y, results + i * kWarp, g.gives_zeros(total) ? 0 : sums[i] / total);
    }
  });
}

}  // namespace

void run_row_attention(const Queue& queue, const Attention& a) {
  visit_float_lanes(a.dtype, a.geometry.size,
                    [&]<class T, int N>(T, Lanes<N>) { attend<T, N>(queue, a, false); });
}

void repair_attention(const Queue& queue, const Attention& a) {
  visit_float_lanes(a.dtype, a.geometry.size,
                    [&]<class T, int N>(T, Lanes<N>) { attend<T, N>(queue, a, true); });
}

}  // namespace graven::dnn::cuda
