#pragma once

#include <numeric>

#include "dnn/cuda/common/int_axis.cuh"
#include "dnn/cuda/common/shared_memory.cuh"
#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/conv/halo.h"

namespace graven::dnn::cuda {

// How a tile of the input with its halo lies in shared memory, and how it gets there. Under a stride, the
// columns are sorted by their remainder, so that one tap of neighbouring outputs always reads neighbouring
// pixels.
template <class T>
class HaloTile {
 public:
  // Of the output.
  struct Corner {
    int sample, front, top, left;
  };

  explicit HaloTile(const HaloConvolution& p)
      : x_(p.x),
        depth_(p.geometry.depth, p.tiling.tile.depth, p.tiling.halo.depth),
        height_(p.geometry.height, p.tiling.tile.height, p.tiling.halo.height),
        width_(p.geometry.width, p.tiling.tile.width, p.tiling.halo.width),
        phases_(p.geometry.width.stride),
        vectors_(p.tiling.bundles * p.channels.vectors),
        phase_columns_(p.tiling.halo.width / phases_.value),
        channels_(p.geometry.in_channels),
        pixel_stride_(p.pixel_strides.input),
        pixel_bytes_(p.tiling.pixel_bytes(p.channels)),
        count_(p.tiling.halo.count() * vectors_.value),
        piece_bytes_(std::gcd<int>(channels_ * sizeof(T), kVectorBytes)),
        is_planar_float32_(p.is_planar_float32) {}

  int tiles_per_sample() const { return depth_.tiles.value * height_.tiles.value * width_.tiles.value; }

  __device__ Corner corner_of(int tile) const {
    const int left = width_.first_output(tile), top = height_.first_output(tile),
              front = depth_.first_output(tile);
    return {tile, front, top, left};
  }

  // Among all of y, for a pixel of the tile. -1 if there is none.
  __device__ int output_of(const Corner& corner, int pixel) const {
    const int column = corner.left + width_.tile.take(pixel), row = corner.top + height_.tile.take(pixel);
    const int plane = corner.front + pixel;
    if (column >= width_.out.value || row >= height_.out.value || plane >= depth_.out.value ||
        pixel >= depth_.tile.value)
      return -1;
    return ((corner.sample * depth_.out.value + plane) * height_.out.value + row) * width_.out.value + column;
  }

  // In bytes: where the window of a pixel of the tile starts, and how far a tap lies from there.
  __device__ int window_offset(int pixel) const {
    const int column = width_.tile.take(pixel) * width_.stride,
              row = height_.tile.take(pixel) * height_.stride;
    return offset_of(min(pixel, depth_.tile.value - 1) * depth_.stride, row, column);
  }
  __device__ int tap_offset(int tap) const {
    const int column = width_.reach(tap), row = height_.reach(tap);
    return offset_of(depth_.reach(tap), row, column);
  }

  // Zeros stand for the padding, and for channels beyond the last.
  __device__ void fill(char* tile, const Corner& corner, int first_channel) const {
    const auto locate = [&](int index) { return source_of(corner, first_channel, index); };
    if (is_planar_float32_) return gather<float>(tile, locate, height_.in * width_.in);
    if (piece_bytes_ == 16) return copy<16>(tile, locate);
    if (piece_bytes_ == 8) return copy<8>(tile, locate);
    if (piece_bytes_ == 4) return copy<4>(tile, locate);
    gather<T>(tile, locate, 1);
  }

 private:
  struct Axis : IntAxis {
    Divisor tile, halo, tiles;

    Axis(const WindowAxis& axis, int outputs, int inputs)
        : IntAxis(axis), tile(outputs), halo(inputs), tiles((axis.out + outputs - 1) / outputs) {}

    __device__ int first_output(int& index) const { return tiles.take(index) * tile.value; }
    __device__ int input(int first_output, int within) const {
      return first_output * stride - pad_begin + within;
    }
  };

  // Of one vector of the tile.
  struct Source {
    int to, from, channels;  // So many of its channels exist, or more.
  };

  __device__ int offset_of(int plane, int row, int column) const {
    const int phase = phases_.take(column);
    return ((plane * height_.halo.value + row) * width_.halo.value + phase * phase_columns_ + column) *
           pixel_bytes_;
  }

  __device__ Source source_of(const Corner& corner, int first_channel, int index) const {
    const int vector = vectors_.take(index), column = width_.halo.take(index), row = height_.halo.take(index);
    const int x = width_.input(corner.left, column), y = height_.input(corner.top, row),
              z = depth_.input(corner.front, index);
    const int to = offset_of(index, row, column) + vector * kVectorBytes,
              channel = first_channel + vector * kLanes<T>;
    if (!(width_.holds(x) & height_.holds(y) & depth_.holds(z) & (channel < channels_))) return {to, 0, 0};
    const int plane = corner.sample * depth_.in + z;
    return {to,
            is_planar_float32_ ? ((plane * channels_ + channel) * height_.in + y) * width_.in + x
                               : ((plane * height_.in + y) * width_.in + x) * pixel_stride_ + channel,
            channels_ - channel};
  }

  template <int kBytes, class Locate>
  __device__ void copy(char* tile, Locate locate) const {
    constexpr int kPiece = kBytes / sizeof(T);
#pragma unroll 2
    for (int index = threadIdx.x; index < count_; index += blockDim.x) {
      const Source source = locate(index);
      GRAVEN_UNROLL
      for (int first = 0; first < kLanes<T>; first += kPiece) {
        const bool present = first < source.channels;
        const uint32_t to = shared_address(tile) + source.to + first * sizeof(T);
        const T* from = static_cast<const T*>(x_) + (present ? source.from + first : 0);
        kBytes == kVectorBytes ? copy_async(to, from, present) : copy_async_cached<kBytes>(to, from, present);
      }
    }
  }

  // Through registers. Several vectors are read before the first is awaited.
  template <class From, class Locate>
  __device__ void gather(char* tile, Locate locate, int channel_stride) const {
    constexpr int kBatch = 3, N = kLanes<T>;
#pragma unroll 1
    for (int first = threadIdx.x; first < count_; first += kBatch * blockDim.x) {
      const auto sources = generate<kBatch>(
          [&](int i) { return locate(min(first + i * static_cast<int>(blockDim.x), count_ - 1)); });
      const auto values = generate<kBatch * N>([&](int i) {
        const Source& source = sources[i / N];
        return i % N < source.channels ? static_cast<const From*>(x_)[source.from + i % N * channel_stride]
                                       : From{};
      });
      GRAVEN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * blockDim.x < count_)
          store<T>(tile + sources[i].to, 0,
                   generate<N>([&](int lane) { return static_cast<float>(values[i * N + lane]); }));
      }
    }
  }

  const void* x_;
  Axis depth_, height_, width_;
  Divisor phases_, vectors_;
  int phase_columns_, channels_, pixel_stride_, pixel_bytes_, count_;
  int piece_bytes_;  // The widest access that never spans two pixels.
  bool is_planar_float32_;
};

}  // namespace graven::dnn::cuda
