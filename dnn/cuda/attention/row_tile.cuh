#pragma once

#include "dnn/cuda/common/mma.cuh"
#include "dnn/cuda/common/shared_memory.cuh"
#include "dnn/cuda/common/thread_group.cuh"

namespace graven::dnn::cuda {

// Rows of a head in shared memory. A spare vector after each keeps a column out of a single bank.
template <class T, int kSize, int kRows>
struct RowTile {
  static constexpr int N = kLanes<T>, kStride = kSize + N, kElements = kRows * kStride;

  T* data;

  // Zeros stand for the rows and columns that do not exist. Rows of whole words are copied asynchronously.
  template <int kThreads>
  __device__ void fill(const T* rows, int stride, int row_count, int size) const {
    constexpr int kAcross = kSize / N, kVectors = kRows * kAcross;
    if (size % kPerWord != 0) return fill_by_elements<kThreads>(rows, stride, row_count, size);
    if (size % (2 * kPerWord) != 0) return fill_by_pieces<kThreads, kPerWord>(rows, stride, row_count, size);
    if (size % N != 0) return fill_by_pieces<kThreads, 2 * kPerWord>(rows, stride, row_count, size);
    GRAVEN_UNROLL
    for (int first = 0; first < kVectors; first += kThreads) {
      const unsigned vector = first + threadIdx.x;
      const int row = vector / kAcross, column = vector % kAcross * N;
      const bool present = row < row_count && column < size;
      if (kVectors % kThreads == 0 || vector < kVectors)
        copy_async(shared_address(&at(row, column)), rows + (present ? row * stride + column : 0), present);
    }
  }

  __device__ T& at(int row, int column) const { return data[row * kStride + column]; }

  // 16 rows of two vectors from (row, column) on, as their upper left, lower left, upper right and lower
  // right quarter.
  template <bool kTransposed = false>
  __device__ Fragment square(int row, int column) const {
    const int lane = threadIdx.x % kWarp;
    return load_matrices<kTransposed>(shared_address(&at(row + lane % 16, column + lane / 16 * N)));
  }

 private:
  static constexpr int kPerWord = sizeof(uint32_t) / sizeof(T);

  template <int kThreads, int kPiece>
  __device__ void fill_by_pieces(const T* rows, int stride, int row_count, int size) const {
    constexpr int kAcross = kSize / kPiece;
#pragma unroll 2
    for (unsigned piece = threadIdx.x; piece < kRows * kAcross; piece += kThreads) {
      const int row = piece / kAcross, column = piece % kAcross * kPiece;
      const bool present = row < row_count && column < size;
      copy_async_cached<kPiece * sizeof(T)>(shared_address(&at(row, column)),
                                            rows + (present ? row * stride + column : 0), present);
    }
  }

  template <int kThreads>
  __device__ void fill_by_elements(const T* rows, int stride, int row_count, int size) const {
    constexpr int kAcross = kSize / N;
#pragma unroll 1
    for (unsigned vector = threadIdx.x; vector < kRows * kAcross; vector += kThreads) {
      const int row = vector / kAcross, column = vector % kAcross * N;
      reinterpret_cast<Vector<T, N>&>(at(row, column)) = generate<N>([&](int i) {
        return row < row_count && column + i < size ? rows[row * stride + column + i] : T{};
      });
    }
  }
};

}  // namespace graven::dnn::cuda
