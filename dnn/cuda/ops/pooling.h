#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/math/window.h"
#include "schema/pooling.h"

namespace graven::dnn::cuda {

struct Pooling {
  DType dtype;
  schema::PoolingMode mode;
  WindowGeometry geometry;
  bool is_adaptive;  // Then only the geometry's extents count.
  const void* x;
  void* y;
};

void run(const Queue& queue, const Pooling& pooling);

struct PoolingBackward {
  static constexpr int kMaxTaps = UINT8_MAX;

  DType dtype;
  schema::PoolingMode mode;
  WindowGeometry geometry;
  const void *x, *dy;
  void* dx;
  void* winners;  // For a maximum, a byte of workspace per element of dy: the tap that has it.
};

void run(const Queue& queue, const PoolingBackward& gradient);

}  // namespace graven::dnn::cuda
