#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::cuda {

// A channel's elements are x[kept(channel) + reduced(i)]. They are summed in parts, to fill the chip.
struct Channels {
  // The workspace has two sums per channel and part, then the coefficients of each channel's formula.
  static constexpr int kCoefficients = 4;

  DType dtype, statistics_dtype;
  Indexer kept, reduced, channel_at;
  int64_t parts;

  int64_t workspace_bytes() const {
    return (2 * parts + kCoefficients) * kept.count() * int64_t{sizeof(double)};
  }
};

struct BatchNorm {
  Channels channels;
  bool training;
  double epsilon, momentum;
  const void *x, *gamma, *beta, *mean, *variance;  // The last two may be null in training.
  void *y, *new_mean, *new_variance, *batch_mean, *batch_scale;
  void* workspace;
};

void run(const Queue& queue, const BatchNorm& norm);

struct BatchNormBackward {
  Channels channels;
  const void *x, *dy, *mean, *scale, *gamma;
  void *dgamma, *dbeta, *dx;
  void* workspace;
};

void run(const Queue& queue, const BatchNormBackward& gradient);

}  // namespace graven::dnn::cuda
