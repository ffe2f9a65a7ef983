#include "dnn/cuda/attention/by_rows.cuh"
#include "dnn/cuda/attention/staged.h"

namespace graven::dnn::cuda {
namespace {

template <class T>
void widen_as(const Queue& queue, const void* from, int64_t start, int64_t stride, int64_t rows, int size,
              float* to) {
  for_each(queue, rows * size, [=] __device__(int64_t index) {
    const int row = static_cast<int>(index) / size;
    to[index] = load<T>(from, start + row * stride + (index - row * size));
  });
}

template <class T>
void weigh_as(const Queue& queue, const Attention& a, int64_t n, int64_t head, float* scores) {
  for_each_line(queue, a.geometry.queries, a.geometry.keys, Adjacent::Elements,
                [=] __device__(const ThreadGroup& threads, int64_t query) {
                  const AttentionGeometry& g = a.geometry;
                  float* const row = scores + query * g.keys;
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
void store_as(const Queue& queue, const Attention& a, int64_t n, int64_t head, const float* results) {
  const int size = a.geometry.value_size;
  for_each(queue, a.geometry.queries * size, [=] __device__(int64_t index) {
    const int query = static_cast<int>(index) / size;
    store<T>(a.y, a.geometry.out.at(n, head, query) + (index - query * size), results[index]);
  });
}

}  // namespace

void widen_rows(const Queue& queue, DType dtype, const void* from, int64_t start, int64_t stride,
                int64_t rows, int64_t size, float* to) {
  visit_short_float(dtype, [&]<class T>(T) { widen_as<T>(queue, from, start, stride, rows, size, to); });
}

void weigh_scores(const Queue& queue, const Attention& a, int64_t n, int64_t head, float* scores) {
  visit_short_float(a.dtype, [&]<class T>(T) { weigh_as<T>(queue, a, n, head, scores); });
}

void store_head(const Queue& queue, const Attention& a, int64_t n, int64_t head, const float* results) {
  visit_short_float(a.dtype, [&]<class T>(T) { store_as<T>(queue, a, n, head, results); });
}

}  // namespace graven::dnn::cuda
