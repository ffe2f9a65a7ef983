#include "dnn/cuda/common/convolution.h"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/common/window.cuh"

namespace graven::dnn::cuda {
namespace {

__device__ int64_t filter_offset(const Convolution& c, int64_t output, int64_t input, int64_t tap) {
  const ImageStrides ws = c.geometry.filter_strides();
  return output * ws.sample + input * ws.channel + (c.flipped ? c.geometry.taps() - 1 - tap : tap) * ws.pixel;
}

// Computes y, or with kBackward x: N channels of one pixel, gathered from the other image, which has these
// strides and is stored as Image. N is above 1 only for a depthwise convolution, whose channels do not mix.
template <class T, int N, bool kBackward, class Image = T>
__device__ void gather_at(const Convolution& c, int64_t position, const ImageStrides& strides) {
  const WindowGeometry& g = c.geometry;
  const int64_t own_group = kBackward ? g.group_inputs() : g.group_outputs();
  const int64_t other_group = kBackward ? g.group_outputs() : g.group_inputs();
  const Element at = kBackward ? input_element(g, position) : output_element(g, position);
  const int64_t group = at.channel / own_group;
  const int64_t filter_step = g.filter_strides().sample;
  Vector<Wide<T>, N> sum{};
  walk_taps<kBackward>(g, at.pixel, [&](int64_t tap, int64_t pixel) {
    const int64_t image =
        at.pixel.n * strides.sample + group * other_group * strides.channel + pixel * strides.pixel;
    const int64_t filter = kBackward
                               ? filter_offset(c, group * other_group, at.channel - group * own_group, tap)
                               : filter_offset(c, at.channel, 0, tap);
    const int64_t other_step = kBackward ? filter_step : g.filter_strides().channel;
    for (int64_t other = 0; other < (N > 1 ? 1 : other_group); ++other) {
      const auto stored = load_stored<Image, N>(kBackward ? c.y : c.x, image + other * strides.channel);
      multiply_add(
          sum, widen(generate<N>([&](int i) { return static_cast<T>(stored[i]); })),
          generate<N>([&](int i) { return load<T>(c.w, filter + other * other_step + i * filter_step); }));
    }
  });
  finish<T>(c.epilogue, kBackward ? c.x : c.y, position, at.channel, sum);
}

template <class T, int N, bool kBackward>
void gather(const Queue& queue, const Convolution& c) {
  const WindowGeometry& g = c.geometry;
  const int64_t count = g.batch * (kBackward ? g.in_strides() : g.out_strides()).sample;
  const ImageStrides strides = kBackward ? g.out_strides() : g.in_strides();
  for_each(queue, count / N,
           [=] __device__(int64_t index) { gather_at<T, N, kBackward>(c, index * N, strides); });
}

// A thread looks at the first channel of one pixel.
template <class T, class Image>
void gather_where_nan(const Queue& queue, const Convolution& c, ImageStrides strides) {
  const int64_t channels = c.geometry.out_channels;
  for_each(queue, c.geometry.batch * c.geometry.out_pixels(), [=] __device__(int64_t pixel) {
    if (!isnan(load<T>(c.y, pixel * channels))) return;
    for (int64_t i = 0; i < channels; ++i) gather_at<T, 1, false, Image>(c, pixel * channels + i, strides);
  });
}

template <class T>
__device__ bool is_zero_or_nan(T value) {
  return !(fabs(value) > 0);
}

// A thread group looks at one pixel, N channels at a time.
template <class T, int N, bool kBackward>
void gather_where_suspect(const Queue& queue, const Convolution& c) {
  const WindowGeometry& g = c.geometry;
  const ImageStrides own = kBackward ? g.in_strides() : g.out_strides();
  const ImageStrides other = kBackward ? g.out_strides() : g.in_strides();
  const int64_t channels = kBackward ? g.in_channels : g.out_channels;
  const int64_t other_channels = kBackward ? g.out_channels : g.in_channels;
  const int64_t pixels = own.sample / channels;
  const Adjacent adjacent = g.channels_last ? Adjacent::Elements : Adjacent::Lines;
  for_each_line(
      queue, g.batch * pixels, channels / N, adjacent,
      [=] __device__(const ThreadGroup& threads, int64_t line) {
        const void* result = kBackward ? c.x : c.y;
        const void* source = kBackward ? c.y : c.x;
        const int64_t first = own.channel == 1 ? line * channels : line / pixels * own.sample + line % pixels;
        float suspects = 0;
        for (int64_t k = threads.rank * N; k < channels; k += threads.size * N) {
          const auto values = load<T, N>(result, first + k * own.channel);
          suspects += sum_of(generate<N>([&](int i) { return is_zero_or_nan(values[i]) ? 1.F : 0.F; }));
        }
        float not_finite = 0;
        const auto count = [&](const void* data, int64_t start, int64_t length, int64_t stride) {
          for (int64_t k = threads.rank; data != nullptr && k < length; k += threads.size)
            not_finite += isfinite(load<T>(data, start + k * stride)) ? 0 : 1;
        };
        if (threads.sum(suspects) > 0) {
          const Pixel at =
              (kBackward ? input_element(c.geometry, first) : output_element(c.geometry, first)).pixel;
          walk_taps<kBackward>(c.geometry, at, [&](int64_t, int64_t pixel) {
            count(source, at.n * other.sample + pixel * other.pixel, other_channels, other.channel);
          });
          count(c.epilogue.bias, 0, channels, 1);
          count(c.epilogue.z, first, channels, own.channel);
        }
        if (threads.sum(not_finite) == 0 || threads.is_spare) return;
        for (int64_t k = threads.rank; k < channels; k += threads.size) {
          const int64_t position = first + k * own.channel;
          if (is_zero_or_nan(load<T>(result, position))) gather_at<T, 1, kBackward>(c, position, other);
        }
      });
}

// Computes w: a thread group sums over all output pixels for one tap of N filters.
template <class T, int N>
void correlate(const Queue& queue, const Convolution& c) {
  const int64_t filters = c.geometry.out_channels / N;
  const int64_t pixels = c.geometry.batch * c.geometry.out_pixels();
  const int64_t lines = filters * c.geometry.group_inputs() * c.geometry.taps();
  const Adjacent adjacent = c.geometry.channels_last ? Adjacent::Lines : Adjacent::Elements;
  for_each_line(queue, lines, pixels, adjacent, [=] __device__(const ThreadGroup& threads, int64_t line) {
    const WindowGeometry& g = c.geometry;
    const ImageStrides xs = g.in_strides(), ys = g.out_strides();
    const int64_t output = line % filters * N, tap = line / filters % g.taps(),
                  input = line / filters / g.taps();
    const int64_t channel = output / g.group_outputs() * g.group_inputs() + input;
    const Pixel taps = element_at(tap, true, 1, g.depth.taps, g.height.taps, g.width.taps).pixel;
    Vector<Wide<T>, N> sum{};
    for (int64_t index = threads.rank; index < pixels; index += threads.size) {
      const Pixel pixel = element_at(index, true, 1, g.depth.out, g.height.out, g.width.out).pixel;
      const int64_t z = across_tap<false>(g.depth, pixel.z, taps.z);
      const int64_t y = across_tap<false>(g.height, pixel.y, taps.y);
      const int64_t x = across_tap<false>(g.width, pixel.x, taps.x);
      if (z < 0 || y < 0 || x < 0) continue;
      const int64_t source = (z * g.height.in + y) * g.width.in + x, own = index - pixel.n * g.out_pixels();
      multiply_add(sum, load<T, N>(c.x, pixel.n * xs.sample + channel * xs.channel + source * xs.pixel),
                   load<T, N>(c.y, pixel.n * ys.sample + output * ys.channel + own * ys.pixel));
    }
    sum = threads.combine(sum, Plus{});
    GRAVEN_UNROLL
    for (int i = 0; i < N; ++i) {
      if (threads.leads()) store<T>(c.w, filter_offset(c, output + i, input, tap), sum[i]);
    }
  });
}

void convolve(const Queue& queue, const Convolution& c, int64_t independent_channels) {
  visit_float_lanes(c.dtype, independent_channels, [&]<class T, int N>(T, Lanes<N>) {
    switch (c.direction) {
      case Direction::Forward: return gather<T, N, false>(queue, c);
      case Direction::BackwardData: return gather<T, N, true>(queue, c);
      case Direction::BackwardFilter: return correlate<T, N>(queue, c);
    }
  });
}

}  // namespace

void run_direct(const Queue& queue, const Convolution& c) {
  convolve(queue, c, 1);
}

void repair_padded_windows(const Queue& queue, const Convolution& c, bool is_planar_float32) {
  const WindowGeometry& g = c.geometry;
  visit_narrow_float(c.dtype, [&]<class T>(T) {
    is_planar_float32 ? gather_where_nan<T, float>(queue, c, {g.in_strides().sample, g.in_pixels(), 1})
                      : gather_where_nan<T, T>(queue, c, g.in_strides());
  });
}

void repair_zeros_and_nans(const Queue& queue, const Convolution& c) {
  const WindowGeometry& g = c.geometry;
  const bool is_forward = c.direction == Direction::Forward;
  const int64_t adjacent_channels = !g.channels_last ? 1 : is_forward ? g.out_channels : g.in_channels;
  visit_float_lanes(c.dtype, adjacent_channels, [&]<class T, int N>(T, Lanes<N>) {
    is_forward ? gather_where_suspect<T, N, false>(queue, c) : gather_where_suspect<T, N, true>(queue, c);
  });
}

void run_depthwise(const Queue& queue, const Convolution& c) {
  convolve(queue, c, c.geometry.channels_last ? c.geometry.groups : 1);
}

}  // namespace graven::dnn::cuda
