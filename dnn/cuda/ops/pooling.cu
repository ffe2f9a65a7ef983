#include "dnn/cuda/common/int_axis.cuh"
#include "dnn/cuda/common/quick_math.cuh"
#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/common/window.cuh"
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/pooling.h"
#include "dnn/math/elemwise.h"

namespace graven::dnn::cuda {
namespace {

using schema::PoolingMode;

// A window that stands still, over the pixels that one output pixel covers.
__device__ WindowAxis adaptive_window(const WindowAxis& axis, int64_t pixel) {
  const int64_t begin = pixel * axis.in / axis.out;
  const int64_t end = ((pixel + 1) * axis.in + axis.out - 1) / axis.out;
  return {.in = axis.in, .out = axis.out, .taps = end - begin, .stride = 0, .pad_begin = -begin};
}

template <class T, int N>
void pool(const Queue& queue, const Pooling& p) {
  const int64_t count = p.geometry.batch * p.geometry.out_pixels() * p.geometry.out_channels;
  for_each(queue, count / N, [p] __device__(int64_t index) {
    WindowGeometry g = p.geometry;
    const Element at = output_element(g, index * N);
    if (p.is_adaptive) {
      g.depth = adaptive_window(g.depth, at.pixel.z);
      g.height = adaptive_window(g.height, at.pixel.y);
      g.width = adaptive_window(g.width, at.pixel.x);
    }
    const ImageStrides xs = g.in_strides();
    const int64_t start = at.pixel.n * xs.sample + at.channel * xs.channel;
    int64_t taps = 0;
    if (p.mode == PoolingMode::Max) {
      auto largest = splat<N>(static_cast<Wide<T>>(std::is_integral_v<T> ? INT64_MIN : -INFINITY));
      walk_taps(g, at.pixel, [&](int64_t, int64_t source) {
        const auto value = load<T, N>(p.x, start + source * xs.pixel);
        largest = generate<N>([&](int i) { return math::maximum(largest[i], value[i]); });
      });
      return store<T>(p.y, index * N, largest);
    }
    using Sum = std::conditional_t<std::is_integral_v<T>, double, Wide<T>>;
    Vector<Sum, N> sum{};
    walk_taps(g, at.pixel, [&](int64_t, int64_t source) {
      const auto value = load<T, N>(p.x, start + source * xs.pixel);
      sum += generate<N>([&](int i) { return static_cast<Sum>(value[i]); });
      ++taps;
    });
    const auto divisor = static_cast<Sum>(p.mode == PoolingMode::Average ? g.padded_taps(at.pixel) : taps);
    store<T>(
        p.y, index * N, generate<N>([&](int i) {
          return static_cast<Wide<T>>(std::is_integral_v<T> ? round(sum[i] / divisor) : sum[i] / divisor);
        }));
  });
}

// The usual maximum of a network. A tap in the padding reads the nearest pixel instead, which is in the
// window too.
template <int kTaps>
void pool_halves(const Queue& queue, const Pooling& p) {
  constexpr int kPairs = kLanes<__half2>;
  const WindowGeometry& all = p.geometry;
  const Divisor chunks(all.in_channels / kLanes<__half>), across(all.width.out), down(all.height.out);
  for_each(queue, all.batch * all.out_pixels() * chunks.value, [=] __device__(int64_t index) {
    const WindowGeometry& g = p.geometry;
    const int height = g.height.in, width = g.width.in;
    int n = static_cast<int>(index);
    const int chunk = chunks.take(n), left = g.width.source(across.take(n), 0),
              top = g.height.source(down.take(n), 0);
    auto largest = splat<kPairs>(__float2half2_rn(-INFINITY));
    GRAVEN_UNROLL
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
      const int row = std::clamp(top + tap / kTaps, 0, height - 1),
                column = std::clamp(left + tap % kTaps, 0, width - 1);
      const auto value = load_stored<__half2, kPairs>(
          p.x, (((n * height + row) * width + column) * chunks.value + chunk) * kPairs);
      largest = generate<kPairs>([&](int i) { return __hmax2_nan(largest[i], value[i]); });
    }
    static_cast<uint4*>(p.y)[index] = reinterpret_cast<const uint4&>(largest);
  });
}

// Floats, with offsets that are ints. In NCHW each channel is an image of its own.
template <class T, int N>
void pool_floats(const Queue& queue, const Pooling& p) {
  constexpr int kBatch = 3;
  const WindowGeometry& g = p.geometry;
  const IntAxis deep(g.depth), down(g.height), across(g.width);
  const Divisor vectors(g.channels_last ? g.in_channels / N : 1);
  const bool is_maximum = p.mode == PoolingMode::Max, counts_padding = p.mode == PoolingMode::Average;
  const void* x = p.x;
  void* y = p.y;
  for_each(queue, g.batch * g.out_pixels() * g.in_channels / N, [=] __device__(int64_t index) {
    int image = static_cast<int>(index);
    const int vector = vectors.take(image), left = across.corner(image), top = down.corner(image),
              front = deep.corner(image);
    auto total = splat<N>(is_maximum ? -INFINITY : 0.F);
    int count = 0;
    for (int row_tap = 0; row_tap < deep.taps.value * down.taps.value; ++row_tap) {
      int plane_tap = row_tap;
      const int row = top + down.reach(plane_tap), plane = front + plane_tap * deep.dilation;
      if (row >= down.padded_end || plane >= deep.padded_end) continue;
      const int row_start =
          ((image * deep.in + deep.nearest(plane)) * down.in + down.nearest(row)) * across.in;
      for (int first = 0; first < across.taps.value; first += kBatch) {
        // Several are read before any is used, and one in the padding reads the nearest pixel instead.
        const auto column_of = [&](int j) { return left + (first + j) * across.dilation; };
        const auto values = generate<kBatch>([&](int j) {
          return load_stored<T, N>(x,
                                   ((row_start + across.nearest(column_of(j))) * vectors.value + vector) * N);
        });
        GRAVEN_UNROLL
        for (int j = 0; j < kBatch; ++j) {
          if (first + j >= across.taps.value || column_of(j) >= across.padded_end) continue;
          const bool is_inside = deep.holds(plane) && down.holds(row) && across.holds(column_of(j));
          count += is_inside || counts_padding ? 1 : 0;
          if (!is_inside) continue;
          const auto value = widen(values[j]);
          total = generate<N>(
              [&](int k) { return is_maximum ? clip(total[k], value[k], INFINITY) : total[k] + value[k]; });
        }
      }
    }
    if (!is_maximum) total = generate<N>([&](int k) { return total[k] / static_cast<float>(count); });
    store<T>(y, index * N, total);
  });
}

bool has_floats_at_ints(const Pooling& p) {
  constexpr int64_t kLimit = 1 << 30;
  const WindowGeometry& g = p.geometry;
  const auto fits = [](const WindowAxis& axis) {
    return axis.in > 0 &&
           axis.in + axis.pad_begin + axis.pad_end + axis.stride + (axis.taps + 2) * axis.dilation < kLimit;
  };
  return (p.dtype == DType::Float16 || p.dtype == DType::BFloat16 || p.dtype == DType::Float32) &&
         !p.is_adaptive && fits(g.depth) && g.depth.taps * g.height.taps < kLimit && fits(g.height) &&
         fits(g.width) && g.batch * std::max(g.in_pixels(), g.out_pixels()) * g.in_channels <= INT32_MAX;
}

bool has_usual_window(const Pooling& p, int64_t taps) {
  const WindowGeometry& g = p.geometry;
  const auto fits = [&](const WindowAxis& axis) { return axis.taps == taps && axis.dilation == 1; };
  return p.dtype == DType::Float16 && p.mode == PoolingMode::Max && has_floats_at_ints(p) && is_planar(g) &&
         g.channels_last && g.in_channels % kLanes<__half> == 0 && fits(g.height) && fits(g.width);
}

}  // namespace

void run(const Queue& queue, const Pooling& p) {
  if (has_usual_window(p, 2)) return pool_halves<2>(queue, p);
  if (has_usual_window(p, 3)) return pool_halves<3>(queue, p);
  const int64_t adjacent = p.geometry.channels_last ? p.geometry.in_channels : 1;
  if (!has_floats_at_ints(p))
    return visit_any_lanes(p.dtype, adjacent, [&]<class T, int N>(T, Lanes<N>) { pool<T, N>(queue, p); });
  visit_short_float(p.dtype, [&]<class T>(T) {
    (adjacent % kLanes<T> == 0 ? pool_floats<T, kLanes<T>>
     : adjacent % 2 == 0       ? pool_floats<T, 2>
                               : pool_floats<T, 1>)(queue, p);
  });
}

}  // namespace graven::dnn::cuda
