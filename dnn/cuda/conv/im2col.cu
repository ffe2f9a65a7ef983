#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/common/window.cuh"
#include "dnn/cuda/conv/im2col.h"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

// A thread takes one place of a few windows in a row, so that several reads are under way at once.
template <int N>
void im2col_vectors(const Queue& queue, const WindowGeometry& g, const float* x, float* windows) {
  constexpr int kWindows = 4;
  const Divisor chunks(g.in_channels / N), taps_across(g.width.taps), taps_down(g.height.taps),
      across(blocks_for(g.width.out, kWindows)), down(g.height.out);
  const int length = g.taps() * g.in_channels;
  for_each(queue, g.batch * down.value * across.value * length / N, [=] __device__(int64_t index) {
    const int height = g.height.in, width = g.width.in, channels = g.in_channels, out_width = g.width.out;
    int n = static_cast<int>(index);
    const int channel = chunks.take(n) * N, b = taps_across.take(n), a = taps_down.take(n);
    const int left = across.take(n) * kWindows;
    const int place = (n * out_width + left) * length + (a * taps_across.value + b) * channels + channel;
    const int row = g.height.source(down.take(n), a);
    const auto values = generate<kWindows>([&](int i) {
      const int column = g.width.source(left + i, b);
      const bool inside = static_cast<unsigned>(row) < height && static_cast<unsigned>(column) < width;
      return inside ? load<float, N>(x, ((n * height + row) * width + column) * channels + channel)
                    : Vector<float, N>{};
    });
    GRAVEN_UNROLL
    for (int i = 0; i < kWindows; ++i) {
      if (left + i < out_width) store<float>(windows, place + i * length, values[i]);
    }
  });
}

template <int N>
void fold_vectors(const Queue& queue, const WindowGeometry& g, const float* windows, float* dx) {
  for_each(queue, g.batch * g.in_strides().sample / N, [=] __device__(int64_t index) {
    const Element at = input_element(g, index * N);
    Vector<float, N> sum{};
    walk_taps<true>(g, at.pixel, [&](int64_t tap, int64_t reader) {
      sum += load<float, N>(
          windows, ((at.pixel.n * g.out_pixels() + reader) * g.taps() + tap) * g.in_channels + at.channel);
    });
    store<float>(dx, index * N, sum);
  });
}

}  // namespace

void im2col(const Queue& queue, const WindowGeometry& g, const float* x, float* windows) {
  visit_lanes<float>(g.in_channels, [&]<int N>(float, Lanes<N>) { im2col_vectors<N>(queue, g, x, windows); });
}

void col2im(const Queue& queue, const WindowGeometry& g, const float* windows, float* dx) {
  visit_lanes<float>(g.in_channels, [&]<int N>(float, Lanes<N>) { fold_vectors<N>(queue, g, windows, dx); });
}

}  // namespace graven::dnn::cuda
