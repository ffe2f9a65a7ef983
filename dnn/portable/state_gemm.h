#pragma once

#include <cstdint>

#include "dnn/math/host_device.h"

namespace graven::dnn::portable {

// The matrix product of one step of a recurrence: rows in the workspace times a part of the weights, to other
// places in those rows. Each item is one element of the result. A back end may run its own GEMM instead.
struct StateProduct {
  static constexpr int kWeights = 1;  // The input.

  int64_t rows, columns, depth;
  int64_t row_stride, from, to;
  int64_t first_weight, depth_stride, column_stride;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    auto* row = io.template scratch<typename Io::Real>() + item / columns * row_stride;
    const int64_t weight = first_weight + item % columns * column_stride;
    typename Io::Real sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += row[from + k] * io.load(kWeights, weight + k * depth_stride);
    row[to + item % columns] = sum;
  }
};

}  // namespace graven::dnn::portable
