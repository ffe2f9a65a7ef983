#pragma once

#include "dnn/cuda/attention/attention.h"
#include "dnn/cuda/common/thread_group.cuh"

// Attention by its definition, a warp to a query.
namespace graven::dnn::cuda {

inline constexpr int kValuesPerLane = 4, kValuesPerWarp = kValuesPerLane * kWarp;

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
#pragma unroll 2
  for (int64_t i = 0; i < g.size; i += N)
    multiply_add(products, load<T, N>(a.q, q + i), load<T, N>(a.k, k + i));
  return sum_of(products) * static_cast<Wide<T>>(g.scale);
}

// Computes kValuesPerWarp results of a query. Each lane scores one key of a block, and then sums some columns
// of the values over the whole block.
template <class T, int N>
__device__ void attend_row(const Attention& a, int64_t n, int64_t head, int64_t query, int64_t first_column) {
  using W = Wide<T>;
  const AttentionGeometry& g = a.geometry;
  const ThreadGroup warp{kWarp, 1, static_cast<int>(threadIdx.x % kWarp)};
  const int64_t column = first_column + warp.rank;
  const int64_t keys = g.visible_keys(query), values = g.v.at(n, g.key_head_of(head)) + column;
  const int64_t results = g.out.at(n, head, query) + column;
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
#pragma unroll 1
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
}

// Tensor cores make a NaN of a value that is not finite: by multiplying a hidden one by zero, or by splitting
// a float32. The warp computes those of its 16 queries again whose results hold a NaN.
template <class T>
__device__ void repair_rows(const Attention& a, int n, int head, int first_query) {
  const AttentionGeometry& g = a.geometry;
#pragma unroll 1
  for (int query = first_query; query < min(first_query + 16, static_cast<int>(g.queries)); ++query) {
    const int64_t results = g.out.at(n, head, query);
    bool has_nan = false;
    for (int column = threadIdx.x % kWarp; column < g.value_size; column += kWarp)
      has_nan |= isnan(load<T>(a.y, results + column));
    if (!__any_sync(~0U, has_nan)) continue;
#pragma unroll 1
    for (int column = 0; column < g.value_size; column += kValuesPerWarp)
      attend_row<T, 1>(a, n, head, query, column);
  }
}

}  // namespace graven::dnn::cuda
