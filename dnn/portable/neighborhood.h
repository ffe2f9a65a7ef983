#pragma once

#include <cmath>

#include "base/type_list.h"
#include "dnn/math/indexer.h"
#include "dnn/math/window_adjoint.h"

// Each item is one element of the output.
namespace graven::dnn::portable {

struct LRN {
  AxisSplit x;
  int64_t n;
  double k, alpha, beta;
  bool is_backward;

  // The sum of term(position) from `below` channels down to `above` channels up.
  template <class Term>
  GRAVEN_HOST_DEVICE auto sum_around(int64_t at, int64_t below, int64_t above, Term term) const {
    const int64_t channel = at / x.inner % x.extent;
    decltype(term(at)) sum = 0;
    for (int64_t step = below < channel ? -below : -channel; step <= above && channel + step < x.extent;
         ++step)
      sum += term(at + step * x.inner);
    return sum;
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const auto square = [&](int64_t at) { return io.load(0, at) * io.load(0, at); };
    const auto base = [&](int64_t at) {
      return Real(k) + Real(alpha) * sum_around(at, (n - 1) / 2, n / 2, square);
    };
    const Real factor = std::pow(base(item), Real(-beta));
    if (!is_backward) return io.store(0, item, io.load(0, item) * factor);
    const Real pull = sum_around(item, n / 2, (n - 1) / 2,
                                 [&](int64_t at) { return io.load(1, at) * io.load(2, at) / base(at); });
    io.store(0, item, io.load(2, item) * factor - Real(2 * alpha * beta) * io.load(0, item) * pull);
  }
};

// In this geometry and the next, every channel is a sample of its own.
struct Images2Neibs {
  WindowGeometry g;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const Pixel pixel = g.out_pixel(item / g.taps());
    const int64_t source = source_of(g, pixel, item % g.taps());
    source < 0 ? io.store(0, item, 0) : io.copy(0, item, 0, pixel.n * g.in_pixels() + source);
  }
};

struct SlidingWindowTranspose {
  WindowGeometry g;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    typename Io::Real sum = 0;
    for_each_reader(g, item % g.in_pixels(), [&](int64_t tap, int64_t pixel) {
      sum += io.load(0, (item / g.in_pixels() * g.out_pixels() + pixel) * g.taps() + tap);
    });
    io.store(0, item, sum);
  }
};

struct MaskPropagate {
  WindowGeometry g;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    bool any = false;
    g.for_each_tap(g.out_pixel(item),
                   [&](int64_t, int64_t pixel) { any = any || io.integer(0, pixel) != 0; });
    io.store(0, item, any);
  }
};

using NeighborhoodFunctors = TypeList<Images2Neibs, LRN, MaskPropagate, SlidingWindowTranspose>;

}  // namespace graven::dnn::portable
