#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/math/fft.h"

namespace graven::dnn::cuda {

// It computes in double or in float.
struct Fft {
  FftPlan plan;
  DType dtype;
  bool in_float64;
  const void *table, *x, *window;
  void *y, *workspace;
};

// None if a line fits a block's shared memory.
int64_t workspace_for(const Fft& fft, const Hardware& hardware);
void run(const Queue& queue, const Fft& fft);

}  // namespace graven::dnn::cuda
