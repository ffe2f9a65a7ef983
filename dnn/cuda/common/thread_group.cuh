#pragma once

#include <bit>

#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {

inline constexpr int kWarp = 32;

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// The threads of a block that share the work on one line of a tensor: a sum, a softmax, a norm.
struct ThreadGroup {
  int size;     // A power of two.
  int spacing;  // Between the thread indices of two ranks.
  int rank;
  bool is_spare;  // It repeats the last line, only to keep the block's barriers whole, and writes nothing.

  __device__ bool leads() const { return rank == 0 && !is_spare; }

  // Gives every thread the combination of all threads' values, always in the same order.
  template <class T, int N, class Combine>
  __device__ Vector<T, N> combine(Vector<T, N> value, Combine with) const {
    const int span = size * spacing;
    for (int mask = spacing; mask < min(span, kWarp); mask *= 2) {
      value = generate<N>([&](int i) { return with(value[i], __shfl_xor_sync(~0U, value[i], mask)); });
    }
    if (span <= kWarp || size == 1) return value;
    __shared__ Vector<T, N> of_thread[kBlockThreads];
    __syncthreads();
    of_thread[threadIdx.x] = value;
    __syncthreads();
    const int step = max(spacing, kWarp);
    const int first = (threadIdx.x & -span) + (threadIdx.x & (step - 1));
    value = of_thread[first];
    for (int other = step; other < span; other += step) {
      value = generate<N>([&](int i) { return with(value[i], of_thread[first + other][i]); });
    }
    return value;
  }

  template <class T>
  __device__ T sum(T value) const {
    return combine(Vector<T, 1>{value}, Plus{})[0];
  }

  // NaN is passed over.
  template <class T>
  __device__ T largest(T value) const {
    return combine(Vector<T, 1>{value}, [](T a, T b) { return fmax(a, b); })[0];
  }
};

template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    for_each_line_kernel(int64_t lines, int size, int spacing, const __grid_constant__ Body body) {
  await_inputs();
  const int per_block = kBlockThreads / size;
  const int own = spacing > 1 ? threadIdx.x % spacing : threadIdx.x / size;
  const int rank = threadIdx.x / spacing % size;
  for (int64_t first = int64_t{blockIdx.x} * per_block; first < lines;
       first += int64_t{gridDim.x} * per_block) {
    body(ThreadGroup{size, spacing, rank, first + own >= lines}, min(first + own, lines - 1));
  }
}

// Which neighbours lie side by side in memory: the elements of one line, or the lines.
enum class Adjacent { Elements, Lines };

// Calls body(thread group, line) for each line; a line takes `length` steps.
template <class Body>
void for_each_line(const Queue& queue, int64_t lines, int64_t length, Adjacent adjacent, const Body& body) {
  const auto power_above = [](int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); };
  const int64_t to_fill_chip = int64_t{1024} * queue.hardware.multiprocessors / std::max<int64_t>(lines, 1);
  const bool along = adjacent == Adjacent::Elements;
  const int64_t most = along ? kBlockThreads : kBlockThreads / std::min<int64_t>(power_above(lines), 4);
  const int size =
      std::min({power_above(std::max<int64_t>(to_fill_chip, along ? kWarp : 1)), power_above(length), most});
  launch(queue, for_each_line_kernel<Body>, {blocks_for(lines, kBlockThreads / size)}, lines, size,
         along ? 1 : kBlockThreads / size, body);
}

}  // namespace graven::dnn::cuda
