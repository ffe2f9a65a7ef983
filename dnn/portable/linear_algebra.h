#pragma once

#include <cmath>
#include <cstdint>

#include "base/type_list.h"
#include "dnn/math/host_device.h"

namespace graven::dnn::portable {

// Each item is a matrix, which Gaussian elimination makes triangular in the workspace.
struct Determinant {
  int64_t size;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    double* a = io.template scratch<double>() + item * size * size;
    bool has_nan = false;
    for (int64_t i = 0; i < size * size; ++i) {
      a[i] = io.load(0, item * size * size + i);
      has_nan = has_nan || std::isnan(a[i]);
    }
    // The product of the pivots may leave the range of a double and come back.
    double fraction = has_nan ? NAN : 1;
    int exponent = 0;
    for (int64_t k = 0; k < size && fraction != 0; ++k) {
      const double sign = bring_up_pivot(a, k);
      int more = 0;
      fraction = std::frexp(fraction * sign * a[k * size + k], &more);
      exponent += more;
      for (int64_t row = k + 1; row < size && fraction != 0; ++row) {
        const double factor = a[row * size + k] / a[k * size + k];
        for (int64_t column = k + 1; column < size; ++column)
          a[row * size + column] -= factor * a[k * size + column];
      }
    }
    io.store(0, item, std::ldexp(fraction, exponent));
  }

  // Swaps row k with the one below it that has the largest element in column k. Gives -1 if that is another.
  GRAVEN_HOST_DEVICE double bring_up_pivot(double* a, int64_t k) const {
    int64_t best = k;
    for (int64_t row = k + 1; row < size; ++row) {
      if (std::fabs(a[row * size + k]) > std::fabs(a[best * size + k])) best = row;
    }
    if (best == k) return 1;
    for (int64_t column = k; column < size; ++column) {
      const double upper = a[k * size + column];
      a[k * size + column] = a[best * size + column];
      a[best * size + column] = upper;
    }
    return -1;
  }
};

// Each item is one element of the output.
struct GroupedMatMul {
  int64_t selections, groups, n, k;
  bool transpose_b;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t group = io.integer(2, item / n);
    if (!io.check(group, groups)) return;
    const int64_t row = item / n / selections * k;
    const int64_t column = group * n * k + item % n * (transpose_b ? k : 1);
    const int64_t stride = transpose_b ? 1 : n;
    typename Io::Real sum = 0;
    for (int64_t i = 0; i < k; ++i) sum += io.load(0, row + i) * io.load(1, column + i * stride);
    io.store(0, item, sum);
  }
};

using LinearAlgebraFunctors = TypeList<Determinant, GroupedMatMul>;

}  // namespace graven::dnn::portable
