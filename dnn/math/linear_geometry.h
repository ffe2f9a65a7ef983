#pragma once

#include "dnn/math/indexer.h"
#include "dnn/math/window.h"

namespace graven::dnn {

// A quantised convolution or GEMM. The rows of a matrix are the pixels of a line, under one tap.
struct LinearGeometry {
  WindowGeometry g;
  bool flipped = false;
  Indexer x_sample, filter_of;  // From a sample of y: which sample of x, and which filter.
  int64_t filters = 1;
  struct {
    int64_t filter, output, channel, tap;
  } w_strides = {};

  // Where the weights of one tap of one output channel begin.
  GRAVEN_HOST_DEVICE int64_t weight_at(int64_t filter, int64_t output, int64_t tap) const {
    return filter * w_strides.filter + output * w_strides.output +
           (flipped ? g.taps() - 1 - tap : tap) * w_strides.tap;
  }
};

}  // namespace graven::dnn
