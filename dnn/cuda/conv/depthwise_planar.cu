#include <numeric>

#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/conv/depthwise.cuh"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kColumns = 4, kMostChannels = 4;

struct Steps {
  int taps, stride, dilation;

  explicit Steps(const WindowAxis& axis) : taps(axis.taps), stride(axis.stride), dilation(axis.dilation) {}
};

// A thread computes N channels of a few neighbouring pixels, which share each weight that it reads.
template <class T, int N>
void convolve(const Queue& queue, const Convolution& c) {
  const WindowGeometry& g = c.geometry;
  const Images images(c);
  const Steps down(g.height), across(g.width);
  const Divisor vectors(g.groups / N), strips(blocks_for(g.width.out, kColumns)), rows(g.height.out);
  const Epilogue epilogue = c.epilogue;
  const void *x = c.x, *w = c.w;
  void* y = c.y;
  for_each(queue, g.batch * rows.value * strips.value * vectors.value, [=] __device__(int64_t index) {
    int n = static_cast<int>(index);
    const int channel = vectors.take(n) * N, left = strips.take(n) * kColumns, top = rows.take(n);
    Vector<float, N> sums[kColumns] = {};
    for (int i = 0; i < down.taps; ++i) {
      const int row = top * down.stride + i * down.dilation - images.pad_top;
      if (row < 0 || row >= images.in_height) continue;
      const T* pixels = static_cast<const T*>(x) + images.input_at(n, row, 0, channel);
      for (int j = 0; j < across.taps; ++j) {
        const auto weight = load<float, N>(w, (i * across.taps + j) * images.channels + channel);
        const int first = left * across.stride + j * across.dilation - images.pad_left;
        // All are read before any is used, and one in the padding reads the nearest pixel instead.
        const auto inputs = generate<kColumns>([&](int k) {
          return load_stored<T, N>(
              pixels, min(max(first + k * across.stride, 0), images.in_width - 1) * images.in_stride);
        });
        GRAVEN_UNROLL
        for (int k = 0; k < kColumns; ++k) {
          if (static_cast<unsigned>(first + k * across.stride) < images.in_width)
            multiply_add(sums[k], widen(inputs[k]), weight);
        }
      }
    }
    GRAVEN_UNROLL
    for (int k = 0; k < kColumns; ++k) {
      if (left + k < images.out_width)
        finish<T>(epilogue, y, images.output_at(n, top, left + k, channel), channel, sums[k]);
    }
  });
}

template <class T>
void choose_channels(const Queue& queue, const Convolution& c) {
  const int64_t channels = std::gcd(c.geometry.groups, kMostChannels);
  (channels == 4 ? convolve<T, 4> : channels == 2 ? convolve<T, 2> : convolve<T, 1>)(queue, c);
}

}  // namespace

bool is_planar_depthwise(const WindowGeometry& g) {
  constexpr int64_t kLimit =
      1 << 29;  // Offsets within a row and within the filter, and thread indices, are ints.
  const auto fits = [&](const WindowAxis& axis) {
    return axis.in > 0 && axis.in * g.groups < kLimit &&
           (axis.out + kColumns) * axis.stride + axis.taps * axis.dilation + axis.pad_begin < kLimit;
  };
  return g.channels_last && is_planar(g) && fits(g.height) && fits(g.width) && g.taps() * g.groups < kLimit &&
         g.batch * g.out_pixels() * g.groups < 2 * kLimit;
}

void run_depthwise_planar(const Queue& queue, const Convolution& c) {
  visit_short_float(c.dtype, [&]<class T>(T) { choose_channels<T>(queue, c); });
}

}  // namespace graven::dnn::cuda
