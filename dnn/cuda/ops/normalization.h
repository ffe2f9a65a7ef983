#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::cuda {

struct Softmax {
  DType dtype;
  AxisSplit split;
  bool log;
  const void* x;
  void* y;
};

void run(const Queue& queue, const Softmax& softmax);

struct LayerNorm {
  DType dtype;
  int64_t rows, length;
  double epsilon;
  bool rms;
  const void *x, *gamma, *beta;  // The last two may be null.
  void *y, *mean, *scale;
  const void* residual = nullptr;  // Added to x first.
};

void run(const Queue& queue, const LayerNorm& norm);

}  // namespace graven::dnn::cuda
