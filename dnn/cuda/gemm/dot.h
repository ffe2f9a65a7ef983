#pragma once

#include "dnn/cuda/common/epilogue.h"

namespace graven::dnn::cuda {

// A batch of GEMMs of any type, an element of the result at a time.
struct DotProducts {
  struct Operand {
    const void* data;
    Indexer matrix;
    int64_t outer_stride, k_stride;
  };

  DType dtype;
  int64_t batch, m, n, k;
  Operand a, b;
  Epilogue epilogue;
  void* y;
};

void run(const Queue& queue, const DotProducts& products);

}  // namespace graven::dnn::cuda
