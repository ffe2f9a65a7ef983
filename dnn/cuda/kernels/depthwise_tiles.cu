#include "dnn/cuda/kernels/convolution.h"
#include "dnn/cuda/kernels/divisor.cuh"
#include "dnn/cuda/kernels/epilogue.cuh"
#include "dnn/cuda/kernels/launch.cuh"

namespace graven::dnn::cuda {
namespace {

// Per thread. The filter stays in registers too, so larger ones leave room for fewer.
constexpr int channels_for(int taps) {
  return taps == 3 ? 4 : 2;
}

constexpr int kThreads = 128;

struct Tiling {
  Divisor channel_groups, across, down;
  int count;
  int channels, in_height, in_width, out_height, out_width, pad_top, pad_left;
};

// pointer + count * stride in one instruction, where the compiler would spend six on widening and scaling.
template <class T>
__device__ __forceinline__ T* advanced(T* pointer, int count, int stride) {
  if (count > 0)
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(stride * int{sizeof(T)}), "r"(count));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// A thread computes kRows x kColumns cells, and reads each input that they need once.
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
  for (int cell = 0; cell < kRows * kColumns; ++cell) sums[cell / kColumns][cell % kColumns] = bias;

  unsigned columns_inside = 0;
  GRAVEN_UNROLL
  for (int j = 0; j < kInColumns; ++j)
    columns_inside |= static_cast<unsigned>(in_left + j) < t.in_width ? 1U << j : 0;
  x += ((int64_t{n} * t.in_height + in_top) * t.in_width + in_left) * t.channels + channel;
  GRAVEN_UNROLL
  for (int i = 0; i < kInRows; ++i) {
    const T* row = advanced(x, i, t.in_width * t.channels);
    const unsigned inside = static_cast<unsigned>(in_top + i) < t.in_height ? columns_inside : 0;
    GRAVEN_UNROLL
    for (int j = 0; j < kInColumns; ++j) {
      Word<sizeof(T) * kChannels> word{};
      const T* source = advanced(row, j, t.channels);
      if ((inside & 1U << j) != 0) word = *reinterpret_cast<const decltype(word)*>(source);
      const Values input = load<T, kChannels>(&word, 0);
      GRAVEN_UNROLL
      for (int cell = 0; cell < kRows * kColumns; ++cell) {
        const int a = i - cell / kColumns * kStride, b = j - cell % kColumns * kStride;
        if (a >= 0 && a < kTaps && b >= 0 && b < kTaps)
          multiply_add(sums[cell / kColumns][cell % kColumns], input, filter[a * kTaps + b]);
      }
    }
  }

  constexpr int kCount = kRows * kColumns * kChannels;
  const auto results =
      activate<T>(epilogue.activation, generate<kCount>([&](int i) {
                    return sums[i / kChannels / kColumns][i / kChannels % kColumns][i % kChannels];
                  }));
  y += ((int64_t{n} * t.out_height + top) * t.out_width + left) * t.channels + channel;
  GRAVEN_UNROLL
  for (int cell = 0; cell < kRows * kColumns; ++cell) {
    const int i = cell / kColumns, j = cell % kColumns;
    if (top + i < t.out_height && left + j < t.out_width) {
      store<T>(advanced(advanced(y, i, t.out_width * t.channels), j, t.channels), 0,
               generate<kChannels>([&](int lane) { return results[cell * kChannels + lane]; }));
    }
  }
}

template <class T, int kTaps, int kStride, int kRows, int kColumns>
void launch_tiles(const Queue& queue, const Convolution& c) {
  const WindowGeometry& g = c.geometry;
  constexpr int kChannels = channels_for(kTaps);
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const int64_t across = blocks_for(g.width.out, kColumns), down = blocks_for(g.height.out, kRows);
  const Tiling tiling{Divisor(g.groups / kChannels),
                      Divisor(across),
                      Divisor(down),
                      narrow(g.batch * down * across * g.groups / kChannels),
                      narrow(g.groups),
                      narrow(g.height.in),
                      narrow(g.width.in),
                      narrow(g.height.out),
                      narrow(g.width.out),
                      narrow(g.height.pad_begin),
                      narrow(g.width.pad_begin)};
  launch(queue, depthwise_kernel<T, kTaps, kStride, kRows, kColumns>,
         {blocks_for(tiling.count, kThreads), kThreads}, tiling, c.epilogue, static_cast<const T*>(c.x),
         static_cast<const float*>(c.w), static_cast<T*>(c.y));
}

template <class T, int kTaps, int kStride>
void choose_tile(const Queue& queue, const Convolution& c, DepthwiseTile tile) {
  if (tile == DepthwiseTile::Small) return launch_tiles<T, kTaps, kStride, 1, 1>(queue, c);
  if constexpr (std::is_same_v<T, __half>) {
    constexpr int kColumns = kTaps == 3 ? 2 / kStride : 4;
    if (tile == DepthwiseTile::Large) return launch_tiles<T, kTaps, kStride, 7, kColumns>(queue, c);
  }
  launch_tiles<T, kTaps, kStride, 2, 2>(queue, c);
}

template <class T>
void choose_window(const Queue& queue, const Convolution& c, DepthwiseTile tile) {
  const bool strided = c.geometry.width.stride == 2;
  if (c.geometry.width.taps == 3)
    return (strided ? choose_tile<T, 3, 2> : choose_tile<T, 3, 1>)(queue, c, tile);
  (strided ? choose_tile<T, 5, 2> : choose_tile<T, 5, 1>)(queue, c, tile);
}

}  // namespace

bool has_depthwise_tiles(DType dtype, const WindowGeometry& g) {
  constexpr int64_t kLimit = 1 << 29;  // The bytes of a row, and thread indices, are ints.
  const auto fits = [&](const WindowAxis& axis) {
    return axis.taps == g.width.taps && axis.stride == g.width.stride && axis.dilation == 1 &&
           axis.pad_begin < kLimit;
  };
  const bool is_flat = g.depth.in == 1 && g.depth.out == 1 && g.depth.taps == 1 && g.depth.pad_begin == 0;
  return dtype != DType::Float64 && g.channels_last && is_flat && g.groups % channels_for(3) == 0 &&
         fits(g.height) && fits(g.width) && (g.width.taps == 3 || g.width.taps == 5) && g.width.stride <= 2 &&
         (g.height.in + 32) * (g.width.in + 32) * g.groups < kLimit && g.width.out * g.groups < kLimit &&
         g.batch * g.out_cells() * g.groups < 2 * kLimit;
}

void run_depthwise_tiles(const Queue& queue, const Convolution& c, DepthwiseTile tile) {
  (c.dtype == DType::Float16 ? choose_window<__half> : choose_window<float>)(queue, c, tile);
}

}  // namespace graven::dnn::cuda
