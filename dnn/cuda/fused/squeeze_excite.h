#pragma once

#include "dnn/cuda/common/epilogue.h"

namespace graven::dnn::cuda {

// The mean of each channel of a float16 NHWC image, through two dense layers. It needs clusters.
struct SqueezeExcite {
  static constexpr int kMaxChannels = 4096, kMaxHidden = 1024;

  struct Layer {
    int outputs;
    const void* w;
    Epilogue epilogue;  // Without z.
  };

  int batch, pixels, channels;  // The channels are a multiple of 8.
  float share;                  // What a pixel counts for in the mean.
  Layer squeeze, excite;
  const void* x;
  void* y;
};

void run(const Queue& queue, const SqueezeExcite& gate);

}  // namespace graven::dnn::cuda
