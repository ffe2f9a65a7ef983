#pragma once

#include "dnn/cuda/narrow/gemv.h"
#include "dnn/math/block_geometry.h"

namespace graven::dnn::cuda {

struct QuantizedMatrix {
  BlockGeometry geometry;
  const uint8_t* codes;
  Floats scales;
  Floats zero_points;  // They may also be uint8, or null.
};

// Writes the matrix as (rows, columns) of a float type.
void dequantize(const Queue& queue, const QuantizedMatrix& matrix, DType dtype, void* to);
void widen_to_float32(const Queue& queue, const Floats& from, int64_t count, float* to);

}  // namespace graven::dnn::cuda
