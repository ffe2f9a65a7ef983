#pragma once

#include "dnn/cuda/kernels/queue.h"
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
};

void run(const Queue& queue, const LayerNorm& norm);

// A channel's elements are x[kept(channel) + reduced(i)].
struct BatchNorm {
  DType dtype, statistics_dtype;
  Indexer kept, reduced, channel_at;
  bool training;
  double epsilon, momentum;
  const void *x, *gamma, *beta, *mean, *variance;  // The last two may be null in training.
  void *y, *new_mean, *new_variance, *batch_mean, *batch_scale;
  double* workspace;  // Three values per channel.
};

void run(const Queue& queue, const BatchNorm& norm);

}  // namespace graven::dnn::cuda
