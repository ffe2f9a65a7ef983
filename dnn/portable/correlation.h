#pragma once

#include <cmath>

#include "base/type_list.h"
#include "dnn/math/window_adjoint.h"

// Each item is one element of the output.
namespace graven::dnn::portable {

// The window slides over a, with enough further padding that every pixel it meets counts as inside.
struct CorrelationGeometry {
  WindowGeometry g;
  int64_t height, width, margin;
  int64_t radius, step;  // Of the displacements.
  bool is_multiply;

  GRAVEN_HOST_DEVICE int64_t shifts() const { return (2 * radius + 1) * (2 * radius + 1); }
  GRAVEN_HOST_DEVICE Pixel displacement(int64_t shift) const {
    return {0, 0, (shift / (2 * radius + 1) - radius) * step, (shift % (2 * radius + 1) - radius) * step};
  }

  template <class Io>
  GRAVEN_HOST_DEVICE auto read(const Io& io, int input, int64_t plane, int64_t y, int64_t x) const {
    return y >= 0 && y < height && x >= 0 && x < width ? io.load(input, (plane * height + y) * width + x) : 0;
  }
};

struct Correlation {
  CorrelationGeometry c;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const Pixel pixel = c.g.out_pixel(item);
    const Pixel by = c.displacement(pixel.n % c.shifts());
    const int64_t first = pixel.n / c.shifts() * c.g.in_channels;
    Real sum = 0;
    c.g.for_each_tap(pixel, [&](int64_t, int64_t source) {
      const int64_t y = source / c.g.width.in - c.margin;
      const int64_t x = source % c.g.width.in - c.margin;
      for (int64_t plane = first; plane < first + c.g.in_channels; ++plane) {
        const Real a = c.read(io, 0, plane, y, x);
        const Real b = c.read(io, 1, plane, y + by.y, x + by.x);
        sum += c.is_multiply ? a * b : std::fabs(a - b);
      }
    });
    io.store(0, item, sum / Real(c.g.taps() * c.g.in_channels));
  }
};

struct CorrelationBackward {
  CorrelationGeometry c;
  bool to_b;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int64_t plane = item / c.width / c.height;
    Real sum = 0;
    for (int64_t shift = 0; shift < c.shifts(); ++shift) {
      const Pixel by = c.displacement(shift);
      const int64_t y = item / c.width % c.height - (to_b ? by.y : 0);
      const int64_t x = item % c.width - (to_b ? by.x : 0);
      if (!c.g.height.inside(y + c.margin) || !c.g.width.inside(x + c.margin)) continue;
      const Real a = c.read(io, 1, plane, y, x);
      const Real b = c.read(io, 2, plane, y + by.y, x + by.x);
      const Real slope = c.is_multiply ? (to_b ? a : b) : (a >= b) == to_b ? -1 : 1;
      const int64_t map = (plane / c.g.in_channels * c.shifts() + shift) * c.g.out_pixels();
      for_each_reader(c.g, (y + c.margin) * c.g.width.in + x + c.margin,
                      [&](int64_t, int64_t pixel) { sum += slope * io.load(0, map + pixel); });
    }
    io.store(0, item, sum / Real(c.g.taps() * c.g.in_channels));
  }
};

using CorrelationFunctors = TypeList<Correlation, CorrelationBackward>;

}  // namespace graven::dnn::portable
