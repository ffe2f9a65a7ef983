#pragma once

#include "dnn/cuda/narrow/floats.cuh"
#include "dnn/cuda/narrow/widen.h"

namespace graven::dnn::cuda {

// The weights from `column` on, which is a multiple of N. Their codes lie in one block and one aligned word.
template <int N>
__device__ __forceinline__ Vector<float, N> load_weights(const QuantizedMatrix& matrix, int64_t row,
                                                         int64_t column) {
  const BlockGeometry& w = matrix.geometry;
  const int64_t block = row * w.blocks + column / w.block_size;
  const float scale = load_float(matrix.scales, block);
  const Floats& zero_points = matrix.zero_points;
  const float zero_point = zero_points.data == nullptr         ? w.default_zero_point()
                           : zero_points.dtype == DType::UInt8 ? load<uint8_t>(zero_points.data, block)
                                                               : load_float(zero_points, block);
  const uint64_t bit = (row * w.padded_columns() + column) * w.bits;
  const uint32_t* const words = reinterpret_cast<const uint32_t*>(matrix.codes) + bit / 32;
  const uint64_t codes = N * w.bits > 32 ? *reinterpret_cast<const uint64_t*>(words) : *words >> bit % 32;
  return generate<N>([&](int i) {
    const int code = static_cast<int>(codes >> i * w.bits) & ((1 << w.bits) - 1);
    return (code - zero_point) * scale;
  });
}

}  // namespace graven::dnn::cuda
