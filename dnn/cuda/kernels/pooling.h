#pragma once

#include "dnn/cuda/kernels/queue.h"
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

}  // namespace graven::dnn::cuda
