#include "dnn/cuda/attention/by_rows.cuh"
#include "dnn/cuda/attention/staged.h"
#include "dnn/cuda/common/divisor.cuh"

namespace graven::dnn::cuda {
namespace {

// Some heads of a tensor, and the dense matrices that stand for them.
struct Matrices {
  decltype(AttentionGeometry::q) operand;
  Divisor columns, rows, heads, sharing;  // So many heads share one of the tensor's.
  Heads chosen;

  int64_t count() const { return int64_t{chosen.count} * rows.value * columns.value; }

  __device__ int64_t offset_of(int index) const {
    const int column = columns.take(index), row = rows.take(index);
    index += chosen.first;
    int head = heads.take(index);
    sharing.take(head);
    return operand.at(index, head, row) + column;
  }
};

template <class T>
void widen_as(const Queue& queue, const Matrices& matrices, const void* from, float* to) {
  for_each(queue, matrices.count(),
           [=] __device__(int64_t index) { to[index] = load<T>(from, matrices.offset_of(index)); });
}

template <class T>
void weigh_as(const Queue& queue, const Attention& a, Heads heads, float* scores) {
  for_each_line(queue, heads.count * a.geometry.queries, a.geometry.keys, Adjacent::Elements,
                [=] __device__(const ThreadGroup& threads, int64_t line) {
                  const AttentionGeometry& g = a.geometry;
                  const int64_t query = line % g.queries, index = heads.first + line / g.queries;
                  const int64_t n = index / g.heads, head = index % g.heads;
                  float* const row = scores + line * g.keys;
                  // A spare thread group must not read what the row's own writes.
                  const int64_t keys = threads.is_spare ? 0 : g.keys, visible = g.visible_keys(query);
                  float largest = -INFINITY, total = 0;
                  for (int64_t key = threads.rank; key < keys; key += threads.size) {
                    const float bias = key < visible ? bias_of<T>(a, n, head, query, key) : -INFINITY;
                    const bool is_masked = key >= visible || bias <= g.masking_bias;
                    row[key] = is_masked ? bias : row[key] * static_cast<float>(g.scale) + bias;
                    largest = fmaxf(largest, row[key]);
                  }
                  largest = threads.largest(largest);
                  const float shift = largest == -INFINITY ? 0 : largest;
                  for (int64_t key = threads.rank; key < keys; key += threads.size)
                    total += row[key] = expf(row[key] - shift);
                  total = threads.sum(total);
                  for (int64_t key = threads.rank; key < keys; key += threads.size)
                    row[key] = g.gives_zeros(total) ? 0 : row[key] / total;
                });
}

template <class T>
void store_as(const Queue& queue, const Matrices& matrices, const float* from, void* to) {
  for_each(queue, matrices.count(),
           [=] __device__(int64_t index) { store<T>(to, matrices.offset_of(index), from[index]); });
}

void widen(const Queue& queue, DType dtype, const Matrices& matrices, const void* from, float* to) {
  visit_short_float(dtype, [&]<class T>(T) { widen_as<T>(queue, matrices, from, to); });
}

Matrices by_query(const AttentionGeometry& g, const auto& operand, int64_t size, Heads heads) {
  return {operand, Divisor(size), Divisor(g.queries), Divisor(g.heads), Divisor(1), heads};
}

Matrices by_key(const AttentionGeometry& g, const auto& operand, int64_t size, Heads heads) {
  return {operand, Divisor(size), Divisor(g.keys), Divisor(g.heads), Divisor(g.heads / g.key_heads), heads};
}

}  // namespace

void widen_queries(const Queue& queue, const Attention& a, Heads heads, float* to) {
  widen(queue, a.dtype, by_query(a.geometry, a.geometry.q, a.geometry.size, heads), a.q, to);
}

void widen_keys(const Queue& queue, const Attention& a, Heads heads, float* to) {
  widen(queue, a.dtype, by_key(a.geometry, a.geometry.k, a.geometry.size, heads), a.k, to);
}

void widen_values(const Queue& queue, const Attention& a, Heads heads, float* to) {
  widen(queue, a.dtype, by_key(a.geometry, a.geometry.v, a.geometry.value_size, heads), a.v, to);
}

void weigh_scores(const Queue& queue, const Attention& a, Heads heads, float* scores) {
  visit_short_float(a.dtype, [&]<class T>(T) { weigh_as<T>(queue, a, heads, scores); });
}

void store_heads(const Queue& queue, const Attention& a, Heads heads, const float* results) {
  const Matrices matrices = by_query(a.geometry, a.geometry.out, a.geometry.value_size, heads);
  visit_short_float(a.dtype, [&]<class T>(T) { store_as<T>(queue, matrices, results, a.y); });
}

}  // namespace graven::dnn::cuda
