#pragma once

#include <cstdint>

#include "base/type_list.h"
#include "dnn/math/host_device.h"

namespace graven::dnn::portable {

// The GEMM of one step of a recurrence: rows in the workspace times a part of the weights, to other
// places in those rows. Each item is one element of the result. A back end may run its own GEMM instead.
struct StateGemm {
  static constexpr int kWeights = 1;  // The input.

  int64_t m, n, k;
  int64_t row_stride, from, to;
  int64_t first_weight, k_stride, n_stride;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    auto* row = io.template scratch<typename Io::Real>() + item / n * row_stride;
    const int64_t weight = first_weight + item % n * n_stride;
    typename Io::Real sum = 0;
    for (int64_t i = 0; i < k; ++i) sum += row[from + i] * io.load(kWeights, weight + i * k_stride);
    row[to + item % n] = sum;
  }
};

using StateGemmFunctors = TypeList<StateGemm>;

}  // namespace graven::dnn::portable
