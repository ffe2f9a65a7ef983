#pragma once

#include "dnn/cuda/common/shared_memory.cuh"
#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/conv/depthwise.cuh"
#include "dnn/cuda/launch.cuh"

// Walking down a strip of a float16 image. A step takes `stride` rows of inputs, adds them to the sums of the
// rows of results that have begun, and ends the oldest of those. The inputs are copied some steps ahead, so
// reading, arithmetic and writing overlap even in a single wave of blocks.
namespace graven::dnn::cuda {

inline constexpr int kQuad = 4;

// Four threads copy a chunk of channels from each of a quad of columns. All such copies of a warp or block
// take kQuadSize bytes.
template <int kTapCount, int kStrideLength, int kColumnCount, int kAheadSteps, int kQuadSize>
struct Stencil {
  static constexpr int kTaps = kTapCount, kStride = kStrideLength, kColumns = kColumnCount,
                       kAhead = kAheadSteps, kQuadBytes = kQuadSize;
  static constexpr int kBegun = (kTaps + kStride - 1) / kStride;
  static constexpr int kInColumns = (kColumns - 1) * kStride + kTaps,
                       kQuads = (kInColumns + kQuad - 1) / kQuad;
  static constexpr int kRowBytes = kQuads * kQuadBytes, kStepBytes = kStride * kRowBytes,
                       kRingBytes = (kAhead + 1) * kStepBytes;
};

// The first result of a strip, in a chunk of channels.
struct StripCorner {
  int sample, left, channel;
  bool exists;
};

// The rows of a strip. Steps that would read only the padding above the image and end no row are left out.
template <class S>
struct Band {
  int top, rows;
  int first_ended;  // From the top, so not positive.
  int first_input, end_input;

  __device__ Band(const Images& g, int index, int most_rows)
      : top(index * most_rows), rows(min(most_rows, g.out_height - top)) {
    const int skipped = max(0, min(g.pad_top / S::kStride - top, S::kBegun - 1));
    first_ended = skipped - (S::kBegun - 1);
    first_input = (top + skipped) * S::kStride - g.pad_top;
    end_input = max(0, min(g.in_height, (top + rows - 1) * S::kStride - g.pad_top + S::kTaps));
  }
};

// One thread's part in bringing inputs to shared memory: one column of each quad, with zeros for padding.
template <class S>
class InputRing {
 public:
  __device__ InputRing(const Images& g, const __half* x, const StripCorner& at, int column,
                       const Band<S>& band, const void* to)
      : g_(g), to_(shared_address(to)), row_(band.first_input), end_(band.end_input) {
    const int left = at.left * S::kStride - g.pad_left + column;
    x_ = x + g.input_at(at.sample, row_, left, at.channel);
    GRAVEN_UNROLL
    for (int quad = 0; quad < S::kQuads; ++quad) {
      const bool is_read = at.exists && quad * kQuad + column < S::kInColumns &&
                           static_cast<unsigned>(left + quad * kQuad) < g.in_width;
      ends_[quad] = is_read ? end_ : 0;
    }
  }

  // Has rows of zeros follow the band's inputs.
  __device__ void pad_until(int row) { end_ = row; }

  __device__ void start() {
    // Always true, but it keeps the compiler from leaving the arithmetic on the address until after the wait.
    if (reinterpret_cast<uintptr_t>(x_) != 1) await_inputs();
    GRAVEN_UNROLL
    for (int step = 0; step < S::kAhead; ++step) request();
  }

  // Where the next step lies in the ring, once the other threads that copy it have also got here.
  __device__ int await() const {
    await_copies<S::kAhead - 1>();
    return following(free_);
  }

  // Where the next request will copy to, or a later one.
  __device__ int next_filled(int later = 0) const {
    int step = free_;
    GRAVEN_UNROLL
    for (int i = 0; i < later; ++i) step = following(step);
    return step;
  }

  // Overwrites the step before the one that was last awaited.
  __device__ void request() {
    if (row_ < end_) {
      GRAVEN_UNROLL
      for (int down = 0; down < S::kStride; ++down, ++row_, x_ += g_.in_width * g_.in_stride) {
        GRAVEN_UNROLL
        for (int quad = 0; quad < S::kQuads; ++quad) {
          copy_from_line(to_ + free_ + down * S::kRowBytes + quad * S::kQuadBytes,
                         advanced(x_, quad * kQuad, g_.in_stride), static_cast<unsigned>(row_) < ends_[quad]);
        }
      }
    }
    commit_copies();
    free_ = following(free_);
  }

 private:
  __device__ static int following(int step) {
    return step + S::kStepBytes == S::kRingBytes ? 0 : step + S::kStepBytes;
  }

  // As copy_async, and has the cache fetch the rest of the line, which another block is about to want.
  __device__ static void copy_from_line(uint32_t to, const void* from, bool present) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(present ? 16 : 0)
                 : "memory");
  }

  const Images& g_;
  const __half* x_;
  uint32_t to_;
  int row_, end_, free_ = 0;
  int ends_[S::kQuads];
};

}  // namespace graven::dnn::cuda
