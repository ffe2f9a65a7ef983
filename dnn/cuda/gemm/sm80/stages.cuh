#pragma once

#include "dnn/cuda/common/shared_memory.cuh"

namespace graven::dnn::cuda::sm80 {

inline constexpr int kThreads = 128;

// A ring in shared memory. Each stage holds a step of K: of the tile's rows, and below them of its columns.
template <int kRows, int kColumns>
struct Stages {
  static constexpr int kM = kRows, kN = kColumns;
  static constexpr int kCount = kM == 128 ? 3 : 4, kAhead = kCount - 1, kBytes = (kM + kN) * kRowBytes;
  static constexpr int kSumsStride = kN + 8;  // Which spreads the rows of a fragment over all banks.
  static constexpr int kSumsBytes = kM * kSumsStride * sizeof(float);

  char* memory;

  __device__ char* rows(unsigned step) const { return memory + step % kCount * kBytes; }
  __device__ char* columns(unsigned step) const { return rows(step) + kM * kRowBytes; }

  // Calls copy(step) kAhead steps before each is multiplied. Gives the tile's sums, which replace the stages.
  template <class WarpTile, class Copy>
  __device__ float* multiply(WarpTile own, int steps, Copy copy, bool has_rows = true) const {
#pragma unroll 1
    for (int step = -kAhead; step < steps; ++step) {
      if (step >= 0) {
        await_copies<kAhead - 1>();
        __syncthreads();
      }
      if (step + kAhead < steps) copy(step + kAhead);
      commit_copies();
      if (step >= 0 && has_rows) own.add_step(shared_address(rows(step)), shared_address(columns(step)));
    }
    float* const sums = reinterpret_cast<float*>(memory);
    __syncthreads();
    own.write(sums, kSumsStride);
    __syncthreads();
    return sums;
  }
};

}  // namespace graven::dnn::cuda::sm80
