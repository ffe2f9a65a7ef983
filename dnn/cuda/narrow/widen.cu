#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/narrow/floats.cuh"
#include "dnn/cuda/narrow/widen.h"

namespace graven::dnn::cuda {
namespace {

// A thread writes N neighbours, which lie in one block. Their codes are within one aligned word.
template <class T, int N>
void dequantize_vectors(const Queue& queue, const QuantizedMatrix& matrix, void* to) {
  const int64_t count = matrix.geometry.rows * matrix.geometry.columns / N;
  for_each(queue, count, [matrix, to] __device__(int64_t vector) {
    const BlockGeometry& w = matrix.geometry;
    const int64_t row = vector * N / w.columns, column = vector * N - row * w.columns;
    const int64_t block = row * w.blocks + column / w.block_size;
    const float scale = load_float(matrix.scales, block);
    const Floats& zero_points = matrix.zero_points;
    const float zero_point = zero_points.data == nullptr         ? w.default_zero_point()
                             : zero_points.dtype == DType::UInt8 ? load<uint8_t>(zero_points.data, block)
                                                                 : load_float(zero_points, block);
    const int64_t bit = (row * w.padded_columns() + column) * w.bits;
    const uint32_t* const words = reinterpret_cast<const uint32_t*>(matrix.codes) + bit / 32;
    const uint64_t codes = N * w.bits > 32 ? *reinterpret_cast<const uint64_t*>(words) : *words >> bit % 32;
    store<T>(to, vector * N, generate<N>([&](int i) {
               const int code = static_cast<int>(codes >> i * w.bits) & ((1 << w.bits) - 1);
               return (code - zero_point) * scale;
             }));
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
