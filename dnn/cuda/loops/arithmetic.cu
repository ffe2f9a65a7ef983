// The commonest elementwise nodes, without the interpreter's overhead.
#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/loops/elemwise.h"

namespace graven::dnn::cuda {
namespace {

constexpr int kAxes = 3, kVectorsPerThread = 2;

// An Indexer that counts vectors.
struct Offsets {
  Divisor inner, middle;
  int middle_stride, outer_stride;

  __device__ int operator()(int position) const {
    const int offset = inner.take(position);
    const int middle_offset = middle.take(position) * middle_stride;
    return offset + middle_offset + position * outer_stride;
  }
};

Offsets in_vectors(const Indexer& at, int lanes) {
  const auto stride = [&](int from_end) {
    return at.rank >= from_end ? static_cast<int>(at.strides[at.rank - from_end] / lanes) : 0;
  };
  return {Divisor(at.extents[at.rank - 1] / lanes), Divisor(at.rank > 1 ? at.extents[at.rank - 2] : 1),
          stride(2), stride(3)};
}

template <class T>
void combine(const Queue& queue, const Arithmetic& p) {
  constexpr int N = kLanes<T>;
  const Offsets a_at = in_vectors(p.a_at, N), b_at = in_vectors(p.b_at, N);
  const int count = p.a_at.count() / N, threads = blocks_for(count, kVectorsPerThread);
  const ElemwiseMode mode = p.mode;
  const void *a = p.a, *b = p.b;
  void* y = p.y;
  for_each(queue, threads, [=] __device__(int64_t thread) {
    const auto position = [&](int turn) { return static_cast<int>(thread) + turn * threads; };
    const auto read = [&](const void* data, const Offsets& at) {
      return generate<kVectorsPerThread>(
          [&](int turn) { return load_stored<T, N>(data, int64_t{at(min(position(turn), count - 1))} * N); });
    };
    const auto left = read(a, a_at), right = read(b, b_at);
    GRAVEN_UNROLL
    for (int turn = 0; turn < kVectorsPerThread; ++turn) {
      const auto u = widen(left[turn]), v = widen(right[turn]);
      const auto result =
          generate<N>([&](int i) { return mode == ElemwiseMode::Add ? u[i] + v[i] : u[i] * v[i]; });
      if (position(turn) < count) store<T>(y, int64_t{position(turn)} * N, result);
    }
  });
}

}  // namespace

bool is_supported(const Arithmetic& p) {
  const int lanes = p.dtype == DType::Float16 ? kLanes<__half> : kLanes<float>;
  const auto walks_vectors = [&](const Indexer& at) {
    return at.rank <= kAxes && at.strides[at.rank - 1] == 1 && at.extents[at.rank - 1] % lanes == 0;
  };
  return (p.dtype == DType::Float16 || p.dtype == DType::Float32) && p.a_at.count() <= INT32_MAX &&
         (p.mode == ElemwiseMode::Add || p.mode == ElemwiseMode::Multiply) && walks_vectors(p.a_at) &&
         walks_vectors(p.b_at);
}

void run(const Queue& queue, const Arithmetic& p) {
  (p.dtype == DType::Float16 ? combine<__half> : combine<float>)(queue, p);
}

}  // namespace graven::dnn::cuda
