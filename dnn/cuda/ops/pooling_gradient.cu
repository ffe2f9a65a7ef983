#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/common/window.cuh"
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/pooling.h"

namespace graven::dnn::cuda {
namespace {

using schema::PoolingMode;

// The first of equal maxima wins, and so does the first NaN.
template <class T, int N>
void find_winners(const Queue& queue, const PoolingBackward& p) {
  for_each(queue, p.geometry.batch * p.geometry.out_strides().sample / N, [p] __device__(int64_t index) {
    constexpr uint8_t kNone = PoolingBackward::kMaxTaps;
    const WindowGeometry& g = p.geometry;
    const Element at = output_element(g, index * N);
    const ImageStrides xs = g.in_strides();
    const int64_t start = at.pixel.n * xs.sample + at.channel * xs.channel;
    auto winners = splat<N>(kNone);
    Vector<Wide<T>, N> largest{};
    walk_taps(g, at.pixel, [&](int64_t tap, int64_t source) {
      const auto values = load<T, N>(p.x, start + source * xs.pixel);
      GRAVEN_UNROLL
      for (int i = 0; i < N; ++i) {
        if (winners[i] != kNone && (values[i] <= largest[i] || isnan(largest[i]))) continue;
        winners[i] = static_cast<uint8_t>(tap);
        largest[i] = values[i];
      }
    });
    static_cast<Vector<uint8_t, N>*>(p.winners)[index] = winners;
  });
}

__device__ int64_t averaged_taps(const WindowGeometry& g, PoolingMode mode, const Pixel& pixel) {
  const auto inside = [](const WindowAxis& axis, int64_t i) {
    return axis.taps_below(i, axis.in) - axis.taps_below(i, 0);
  };
  return mode == PoolingMode::Average
             ? g.padded_taps(pixel)
             : inside(g.depth, pixel.z) * inside(g.height, pixel.y) * inside(g.width, pixel.x);
}

// Each element collects from the windows that hold it, so nothing is added twice at once.
template <class T, int N>
void collect(const Queue& queue, const PoolingBackward& p) {
  for_each(queue, p.geometry.batch * p.geometry.in_strides().sample / N, [p] __device__(int64_t index) {
    const WindowGeometry& g = p.geometry;
    const Element at = input_element(g, index * N);
    const ImageStrides ys = g.out_strides();
    const int64_t start = at.pixel.n * ys.sample + at.channel * ys.channel;
    Vector<Wide<T>, N> sum{};
    walk_taps<true>(g, at.pixel, [&](int64_t tap, int64_t reader) {
      const int64_t position = start + reader * ys.pixel;
      const auto dy = load<T, N>(p.dy, position);
      if (p.mode == PoolingMode::Max) {
        const auto winners = load_stored<uint8_t, N>(p.winners, position);
        sum += generate<N>([&](int i) { return winners[i] == static_cast<uint8_t>(tap) ? dy[i] : 0; });
      } else {
        const auto taps = static_cast<Wide<T>>(averaged_taps(g, p.mode, g.out_pixel(reader)));
        multiply_add(sum, dy, splat<N>(1 / taps));
      }
    });
    store<T>(p.dx, index * N, sum);
  });
}

}  // namespace

void run(const Queue& queue, const PoolingBackward& p) {
  visit_float_lanes(p.dtype, p.geometry.channels_last ? p.geometry.in_channels : 1,
                    [&]<class T, int N>(T, Lanes<N>) {
                      if (p.mode == PoolingMode::Max) find_winners<T, N>(queue, p);
                      collect<T, N>(queue, p);
                    });
}

}  // namespace graven::dnn::cuda
