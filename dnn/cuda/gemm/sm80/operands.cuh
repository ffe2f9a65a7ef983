#pragma once

#include <numeric>

#include "dnn/cuda/common/int_axis.cuh"
#include "dnn/cuda/common/shared_memory.cuh"
#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/gemm/sm80/kernels.h"
#include "dnn/cuda/gemm/sm80/stages.cuh"

// How a block of the GEMM copies windows and filters into swizzled tiles, a step of K at a time.
namespace graven::dnn::cuda::sm80 {

static_assert(MmaGemm::kStepBytes == kRowBytes);

// Where a window starts in the image, or how far a tap lies from there. Offsets wrap around in the padding.
struct alignas(kVectorBytes) Place {
  unsigned offset;
  int front, top, left;
};

template <class T>
class Operands {
 public:
  static constexpr int kStepK = kRowBytes / sizeof(T);

  explicit Operands(const MmaGemm& p)
      : x_(static_cast<const T*>(p.x)),
        w_(static_cast<const T*>(p.w)),
        depth_(p.geometry.depth),
        height_(p.geometry.height),
        width_(p.geometry.width),
        channels_(p.geometry.group_inputs()),
        pixel_stride_(p.pixel_strides.input),
        filters_(p.geometry.out_channels),
        m_(p.geometry.batch * p.geometry.out_pixels()),
        k_(p.geometry.taps() * channels_.value),
        piece_bytes_(std::gcd<int>(channels_.value * sizeof(T), kVectorBytes)),
        rereads_x_(p.geometry.taps() > 1) {}

  // That of a row beyond the last lies outside the image.
  __device__ Place window_of(int row, int group) const {
    if (row >= m_) return {0, INT32_MIN, 0, 0};
    const int left = width_.corner(row), top = height_.corner(row), front = depth_.corner(row);
    return place(row * depth_.in + front, top, left, group * channels_.value, front);
  }

  template <int kRows>
  __device__ void copy_windows(char* tile, const Place* windows, int step) const {
    if (piece_bytes_ == 16) {
      rereads_x_ ? copy_pieces<kRows, 16>(tile, windows, step)
                 : copy_pieces<kRows, 16, false>(tile, windows, step);
    } else if (piece_bytes_ == 8) {
      copy_pieces<kRows, 8>(tile, windows, step);
    } else if (piece_bytes_ == 4) {
      copy_pieces<kRows, 4>(tile, windows, step);
    } else if constexpr (sizeof(T) == 2) {
      copy_pieces<kRows, 2>(tile, windows, step);
    }
  }

  // Zeros stand for those beyond the first `count`.
  template <int kRows>
  __device__ void copy_filters(char* tile, int first, int count, int step) const {
    constexpr int kAcross = kRowBytes / kVectorBytes, kDown = kThreads / kAcross;
    const int own_row = threadIdx.x / kAcross, chunk = threadIdx.x % kAcross;
    const T* from = w_ + (int64_t{step} * filters_ + first) * kStepK + chunk * kLanes<T>;
    const uint32_t to = shared_address(tile) + swizzled_offset(own_row, chunk * kVectorBytes);
    GRAVEN_UNROLL
    for (int down = 0; down < kRows; down += kDown) {
      const bool present = own_row + down < count;
      copy_async(to + down * kRowBytes, from + (present ? own_row + down : 0) * kStepK, present);
    }
  }

 private:
  struct Source {
    unsigned offset;
    bool is_present;
  };

  __device__ Place place(unsigned plane, int top, int left, int channel, int front) const {
    return {((plane * height_.in + top) * width_.in + left) * pixel_stride_ + channel, front, top, left};
  }

  __device__ Place tap_of(int k) const {
    const int channel = channels_.take(k);
    const int left = width_.reach(k), top = height_.reach(k), front = depth_.reach(k);
    return place(front, top, left, channel, front);
  }

  // A thread keeps to one piece of the step, which lies within one tap, and goes down the rows.
  template <int kRows, int kBytes, bool kCached = true>
  __device__ void copy_pieces(char* tile, const Place* windows, int step) const {
    constexpr int kAcross = kRowBytes / kBytes, kDown = kThreads / kAcross;
    constexpr int kBatch = std::min(kRows / kDown, kBytes == 2 ? 16 : 8);
    const int byte = threadIdx.x % kAcross * kBytes, k = step * kStepK + byte / int{sizeof(T)};
    const Place tap = tap_of(k);
#pragma unroll 1
    for (int first = 0; first < kRows; first += kBatch * kDown) {
      const auto row_of = [&](int i) { return first + i * kDown + threadIdx.x / kAcross; };
      // All are located first: no read of shared memory could pass a copy into it.
      const auto sources = generate<kBatch>([&](int i) {
        const Place window = windows[row_of(i)];
        const bool present = (k < k_) & depth_.holds(window.front + tap.front) &
                             height_.holds(window.top + tap.top) & width_.holds(window.left + tap.left);
        return Source{present ? window.offset + tap.offset : 0, present};
      });
      Vector<T, kBatch> elements;
      GRAVEN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const T* from = x_ + sources[i].offset;
        const bool present = sources[i].is_present;
        const uint32_t to = shared_address(tile) + swizzled_offset(row_of(i), byte);
        if constexpr (kBytes == 2) {
          elements[i] = present ? *from : T{};
        } else if constexpr (kCached) {
          copy_async_cached<kBytes>(to, from, present);
        } else {
          copy_async(to, from, present);
        }
      }
      // Two bytes cannot be copied asynchronously, so several are read before the first is awaited.
      GRAVEN_UNROLL
      for (int i = 0; i < (kBytes == 2 ? kBatch : 0); ++i)
        *reinterpret_cast<T*>(tile + swizzled_offset(row_of(i), byte)) = elements[i];
    }
  }

  const T *x_, *w_;
  IntAxis depth_, height_, width_;
  Divisor channels_;  // Of a group.
  int pixel_stride_, filters_, m_, k_;
  int piece_bytes_;  // The widest access that never spans two taps.
  bool rereads_x_;
};

}  // namespace graven::dnn::cuda::sm80
