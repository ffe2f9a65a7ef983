#include "dnn/cuda/kernels/launch.cuh"
#include "dnn/cuda/kernels/pooling.h"
#include "dnn/cuda/kernels/values.cuh"
#include "dnn/cuda/kernels/window.cuh"
#include "dnn/math/elemwise.h"

namespace graven::dnn::cuda {
namespace {

using schema::PoolingMode;

// A window that stands still, over the cells that one output cell covers.
__device__ WindowAxis adaptive_window(const WindowAxis& axis, int64_t cell) {
  const int64_t begin = cell * axis.in / axis.out;
  const int64_t end = ((cell + 1) * axis.in + axis.out - 1) / axis.out;
  return {.in = axis.in, .out = axis.out, .taps = end - begin, .stride = 0, .pad_begin = -begin};
}

template <class T, int N>
void pool(const Queue& queue, const Pooling& p) {
  const int64_t count = p.geometry.batch * p.geometry.out_cells() * p.geometry.out_channels;
  for_each(queue, count / N, [p] __device__(int64_t index) {
    WindowGeometry g = p.geometry;
    const Element at = output_element(g, index * N);
    if (p.is_adaptive) {
      g.depth = adaptive_window(g.depth, at.cell.z);
      g.height = adaptive_window(g.height, at.cell.y);
      g.width = adaptive_window(g.width, at.cell.x);
    }
    const ImageStrides xs = g.in_strides();
    const int64_t start = at.cell.n * xs.sample + at.channel * xs.channel;
    int64_t taps = 0;
    if (p.mode == PoolingMode::Max) {
      auto largest = splat<N>(static_cast<Wide<T>>(std::is_integral_v<T> ? INT64_MIN : -INFINITY));
      walk_taps(g, at.cell, [&](int64_t, int64_t source) {
        const auto value = load<T, N>(p.x, start + source * xs.cell);
        largest = generate<N>([&](int i) { return math::maximum(largest[i], value[i]); });
      });
      return store<T>(p.y, index * N, largest);
    }
    using Sum = std::conditional_t<std::is_integral_v<T>, double, Wide<T>>;
    Vector<Sum, N> sum{};
    walk_taps(g, at.cell, [&](int64_t, int64_t source) {
      const auto value = load<T, N>(p.x, start + source * xs.cell);
      sum += generate<N>([&](int i) { return static_cast<Sum>(value[i]); });
      ++taps;
    });
    const auto divisor = static_cast<Sum>(p.mode == PoolingMode::Average ? g.padded_taps(at.cell) : taps);
    store<T>(
        p.y, index * N, generate<N>([&](int i) {
          return static_cast<Wide<T>>(std::is_integral_v<T> ? round(sum[i] / divisor) : sum[i] / divisor);
        }));
  });
}

}  // namespace

void run(const Queue& queue, const Pooling& p) {
  visit_any_lanes(p.dtype, p.geometry.channels_last ? p.geometry.in_channels : 1,
                  [&]<class T, int N>(T, Lanes<N>) { pool<T, N>(queue, p); });
}

}  // namespace graven::dnn::cuda
