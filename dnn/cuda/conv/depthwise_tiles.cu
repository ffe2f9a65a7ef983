#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/conv/depthwise.cuh"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

// Per thread. The filter stays in registers too, so larger ones leave room for fewer.
constexpr int channels_for(int taps) {
  return taps == 3 ? 4 : 2;
}

constexpr int kThreads = 128;

struct Tiling : Images {
  Divisor channel_groups, across, down;
  int count;
};

// A thread computes kRows x kColumns pixels, and reads each input that they need once.
template <class T, int kTaps, int kStride, int kRows, int kColumns>
__global__ void __launch_bounds__(kThreads, kTaps == 3 ? 4 : 3)
    depthwise_kernel(Tiling t, Epilogue epilogue, const T* x, const float* __restrict__ w, T* y) {
  constexpr int kInRows = (kRows - 1) * kStride + kTaps, kInColumns = (kColumns - 1) * kStride + kTaps;
  constexpr int kChannels = channels_for(kTaps);
  using Values = Vector<float, kChannels>;
  int n = blockIdx.x * kThreads + threadIdx.x;
  if (n >= t.count) return;
  const int channel = t.channel_groups.take(n) * kChannels;
  const int left = t.across.take(n) * kColumns, top = t.down.take(n) * kRows;
  const int in_left = left * kStride - t.pad_left, in_top = top * kStride - t.pad_top;

  Values filter[kTaps * kTaps];
  GRAVEN_UNROLL
  for (int tap = 0; tap < kTaps * kTaps; ++tap)
    filter[tap] = load<float, kChannels>(advanced(w + channel, tap, t.channels), 0);
  await_inputs();
  const Values bias = epilogue.bias != nullptr ? load<T, kChannels>(epilogue.bias, channel) : Values{};
  Values sums[kRows][kColumns];
  GRAVEN_UNROLL
  for (int pixel = 0; pixel < kRows * kColumns; ++pixel) sums[pixel / kColumns][pixel % kColumns] = bias;

  unsigned columns_inside = 0;
  GRAVEN_UNROLL
  for (int j = 0; j < kInColumns; ++j)
    columns_inside |= static_cast<unsigned>(in_left + j) < t.in_width ? 1U << j : 0;
  x += t.input_at(n, in_top, in_left, channel);
  GRAVEN_UNROLL
  for (int i = 0; i < kInRows; ++i) {
    const T* row = advanced(x, i, t.in_width * t.in_stride);
    const unsigned inside = static_cast<unsigned>(in_top + i) < t.in_height ? columns_inside : 0;
    GRAVEN_UNROLL
    for (int j = 0; j < kInColumns; ++j) {
      Word<sizeof(T) * kChannels> word{};
      const T* source = advanced(row, j, t.in_stride);
      if ((inside & 1U << j) != 0) word = *reinterpret_cast<const decltype(word)*>(source);
      const Values input = load<T, kChannels>(&word, 0);
      GRAVEN_UNROLL
      for (int pixel = 0; pixel < kRows * kColumns; ++pixel) {
        const int a = i - pixel / kColumns * kStride, b = j - pixel % kColumns * kStride;
        if (a >= 0 && a < kTaps && b >= 0 && b < kTaps)
          multiply_add(sums[pixel / kColumns][pixel % kColumns], input, filter[a * kTaps + b]);
      }
    }
  }

  constexpr int kCount = kRows * kColumns * kChannels;
  const auto results =
      activate<T>(epilogue.activation, generate<kCount>([&](int i) {
                    return sums[i / kChannels / kColumns][i / kChannels % kColumns][i % kChannels];
                  }));
  y += t.output_at(n, top, left, channel);
  GRAVEN_UNROLL
  for (int pixel = 0; pixel < kRows * kColumns; ++pixel) {
    const int i = pixel / kColumns, j = pixel % kColumns;
    if (top + i < t.out_height && left + j < t.out_width) {
      store<T>(advanced(advanced(y, i, t.out_width * t.out_stride), j, t.out_stride), 0,
               generate<kChannels>([&](int lane) { return results[pixel * kChannels + lane]; }));
    }
  }
}

template <class T, int kTaps, int kStride, int kRows, int kColumns>
void launch_tiles(const Queue& queue, const Convolution& c) {
  const WindowGeometry& g = c.geometry;
  constexpr int kChannels = channels_for(kTaps);
  const int64_t across = blocks_for(g.width.out, kColumns), down = blocks_for(g.height.out, kRows);
  const Tiling tiling{Images(c), Divisor(g.groups / kChannels), Divisor(across), Divisor(down),
                      static_cast<int>(g.batch * down * across * g.groups / kChannels)};
  launch(queue, depthwise_kernel<T, kTaps, kStride, kRows, kColumns>,
         {blocks_for(tiling.count, kThreads), kThreads}, tiling, c.epilogue, static_cast<const T*>(c.x),
         static_cast<const float*>(c.w), static_cast<T*>(c.y));
}

template <class T>
void choose_tile(const Queue& queue, const Convolution& c, DepthwiseTile tile) {
  with_window(c.geometry, [&]<int kTaps, int kStride>() {
    (tile == DepthwiseTile::Small ? launch_tiles<T, kTaps, kStride, 1, 1>
                                  : launch_tiles<T, kTaps, kStride, 2, 2>)(queue, c);
  });
}

}  // namespace

bool is_common_depthwise(const WindowGeometry& g) {
  constexpr int64_t kLimit = 1 << 29;  // The bytes of a row, and thread indices, are ints.
  const auto fits = [&](const WindowAxis& axis) {
    return axis.taps == g.width.taps && axis.stride == g.width.stride && axis.dilation == 1 &&
           axis.pad_begin < kLimit;
  };
  return g.channels_last && is_planar(g) && g.groups % channels_for(3) == 0 && fits(g.height) &&
         fits(g.width) && (g.width.taps == 3 || g.width.taps == 5 || g.width.taps == 7) &&
         g.width.stride <= 2 && (g.height.in + 32) * (g.width.in + 32) * g.groups < kLimit &&
         g.width.out * g.groups < kLimit && g.batch * g.out_pixels() * g.groups < 2 * kLimit;
}

void run_depthwise_tiles(const Queue& queue, const Convolution& c, DepthwiseTile tile) {
  visit_short_float(c.dtype, [&]<class T>(T) { choose_tile<T>(queue, c, tile); });
}

}  // namespace graven::dnn::cuda
