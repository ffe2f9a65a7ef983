#include "dnn/cuda/attention/by_rows.cuh"

namespace graven::dnn::cuda {
namespace {

template <class T, int N>
void attend(const Queue& queue, const Attention& a) {
  const int64_t parts = blocks_for(a.geometry.value_size, kValuesPerWarp);
  const int64_t warps = a.geometry.batch * a.geometry.heads * a.geometry.queries * parts;
  for_each(queue, warps * kWarp, [a, parts] __device__(int64_t thread) {
    const AttentionGeometry& g = a.geometry;
    const int64_t row = thread / kWarp / parts;
    attend_row<T, N>(a, row / g.queries / g.heads, row / g.queries % g.heads, row % g.queries,
                     thread / kWarp % parts * kValuesPerWarp);
  });
}

template <class T>
void repair(const Queue& queue, const Attention& a) {
  const int down = blocks_for(a.geometry.queries, 16), heads = a.geometry.heads;
  for_each(queue, a.geometry.batch * heads * down * kWarp, [=] __device__(int64_t thread) {
    const int warp = thread / kWarp;
    repair_rows<T>(a, warp / down / heads, warp / down % heads, warp % down * 16);
  });
}

}  // namespace

void run_row_attention(const Queue& queue, const Attention& a) {
  visit_float_lanes(a.dtype, a.geometry.size, [&]<class T, int N>(T, Lanes<N>) { attend<T, N>(queue, a); });
}

void repair_attention(const Queue& queue, const Attention& a) {
  visit_short_float(a.dtype, [&]<class T>(T) { repair<T>(queue, a); });
}

}  // namespace graven::dnn::cuda
