#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/narrow/widen.cuh"

namespace graven::dnn::cuda {
namespace {

// A thread writes N neighbours.
template <class T, int N>
void dequantize_vectors(const Queue& queue, const QuantizedMatrix& matrix, void* to) {
  const int64_t count = matrix.geometry.rows * matrix.geometry.columns / N;
  for_each(queue, count, [matrix, to] __device__(int64_t vector) {
    const int64_t columns = matrix.geometry.columns, row = vector * N / columns;
    store<T>(to, vector * N, load_weights<N>(matrix, row, vector * N - row * columns));
  });
}

template <class T, int N>
void widen_vectors(const Queue& queue, const void* from, int64_t count, float* to) {
  for_each(queue, count / N, [from, to] __device__(int64_t vector) {
    store<float>(to, vector * N, load<T, N>(from, vector * N));
  });
}

}  // namespace

void dequantize(const Queue& queue, const QuantizedMatrix& matrix, DType dtype, void* to) {
  visit_floats(dtype, [&]<class T>(T) {
    visit_lanes<T>(matrix.geometry.columns,
                   [&]<int N>(T, Lanes<N>) { dequantize_vectors<T, N>(queue, matrix, to); });
  });
}

void widen_to_float32(const Queue& queue, const Floats& from, int64_t count, float* to) {
  visit_floats(from.dtype, [&]<class T>(T) {
    visit_lanes<float>(count,
                       [&]<int N>(float, Lanes<N>) { widen_vectors<T, N>(queue, from.data, count, to); });
  });
}

}  // namespace graven::dnn::cuda
