#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// A non-empty grid of pixels, each a run of `channels` floats, to be combined channel by channel.
struct PixelGrid {
  const float* first;
  int64_t rows, row_stride;
  int64_t columns, column_stride;
  int64_t channels;
};

// y = (x - mean) * scale * gamma + beta, with the mean and the scale of each row. y may be x.
struct NormalizedRows {
  const float* x;
  int64_t rows, count;
  bool centres;  // Or else the mean is 0.
  float epsilon;
  const float *gamma, *beta;  // They may be null together.
  float *y, *means, *scales;
};

struct ReduceKernels {
  void (*sum_of_pixels)(const PixelGrid& grid, float scale, float* out);
  float (*sum_of_row)(const float* x, int64_t count);
  void (*normalize)(const NormalizedRows& rows);
  // The parts of y = softmax(scale * x + bias), to be run on several rows in turn: within one row, each would
  // wait for the last. bias may be null, and its stride is 0 or 1. A bias of at most `masking_bias` replaces
  // its logit. y may be x.
  float (*logits_and_max)(const float* x, int64_t count, float scale, const float* bias, int64_t bias_stride,
                          float masking_bias, float* y);
  // Gives the sum of exp(x - largest), and leaves those terms in y, or under `log` their exponents.
  float (*exponentials)(const float* x, int64_t count, float largest, bool log, float* y);
  // y = y * factor + shift
  void (*rescale)(float* y, int64_t count, float factor, float shift);
  float (*largest)(const float* x, int64_t count);  // It may drop a NaN.
};

const ReduceKernels& reduce_kernels();

}  // namespace graven::dnn::cpu::simd
