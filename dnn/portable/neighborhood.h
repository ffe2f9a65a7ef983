#pragma once

#include <cmath>

#include "dnn/math/indexer.h"
#include "dnn/math/window_adjoint.h"

// Each item is one element of the output.
namespace graven::dnn::portable {

struct LRN {
  AxisSplit x;
  int64_t n;
  double k, alpha, beta;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int64_t channel = item / x.inner % x.extent;
    const int64_t below = (n - 1) / 2 < channel ? (n - 1) / 2 : channel;
    Real squares = 0;
    for (int64_t step = -below; step <= n / 2 && channel + step < x.extent; ++step) {
      const Real value = io.load(0, item + step * x.inner);
      squares += value * value;
    }
    io.store(0, item, io.load(0, item) * std::pow(Real(k) + Real(alpha) * squares, Real(-beta)));
  }
};

// In this geometry and the next, every channel is a sample of its own.
struct Images2Neibs {
  WindowGeometry g;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const Cell cell = g.out_cell(item / g.taps());
    const int64_t source = source_of(g, cell, item % g.taps());
    source < 0 ? io.store(0, item, 0) : io.copy(0, item, 0, cell.n * g.in_cells() + source);
  }
};

struct SlidingWindowTranspose {
  WindowGeometry g;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    typename Io::Real sum = 0;
    for_each_reader(g, item % g.in_cells(), [&](int64_t tap, int64_t cell) {
      sum += io.load(0, (item / g.in_cells() * g.out_cells() + cell) * g.taps() + tap);
    });
    io.store(0, item, sum);
  }
};

struct PoolingIndices {
  WindowGeometry g;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const ImageIndex y = image_index(g, g.out_channels, g.out_cells(), item);
    int64_t best = -1;
    typename Io::Real largest = 0;
    g.for_each_tap(g.out_cell(y.cell), [&](int64_t, int64_t cell) {
      const int64_t at = offset_of(g.in_strides(), {y.sample, y.channel, cell});
      const auto value = io.load(0, at);
      if (best >= 0 && (value <= largest || std::isnan(largest))) return;
      best = at;
      largest = value;
    });
    io.store(0, item, best);
  }
};

}  // namespace graven::dnn::portable
