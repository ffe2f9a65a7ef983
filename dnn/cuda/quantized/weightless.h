#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/math/requantization.h"
#include "dnn/math/window.h"

// The operators on 8-bit tensors that have no weights. Each takes a whole number of vectors.
namespace graven::dnn::cuda {

// Quantize, or Dequantize, with one scale and zero point.
struct QuantizeConversion {
  bool is_inverse, is_signed;
  int64_t count;
  const void* x;
  const float* scale;
  const uint8_t* zero_point;
  void* y;
};

void run(const Queue& queue, const QuantizeConversion& conversion);

struct QuantizedAddition {
  math::Requantization steps;
  int64_t count;
  const void *x, *z;
  void* y;
};

bool can_add_vectors(const math::Requantization& steps);
void run(const Queue& queue, const QuantizedAddition& addition);

// In NHWC, over two axes, with fewer than 2^31 elements.
struct QuantizedMaxPooling {
  WindowGeometry geometry;
  bool is_signed;
  const void* x;
  void* y;
};

void run(const Queue& queue, const QuantizedMaxPooling& pooling);

}  // namespace graven::dnn::cuda
