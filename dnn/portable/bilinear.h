#pragma once

#include "dnn/portable/resize.h"

// Reading an image between its pixels.
namespace graven::dnn::portable {

// The pixels around a position along one axis, with their weights and the slopes of those. Pixels that read 0
// are left out.
template <class Real>
struct AxisSample {
  int count = 0;
  int64_t pixels[4];
  Real weights[4], slopes[4];

  AxisSample() = default;

  // `on_centers`: whether a reflection turns at the centres of the outer pixels, and not at their edges.
  GRAVEN_HOST_DEVICE AxisSample(Real at, int64_t extent, schema::SampleBorder border,
                                schema::Interpolation interpolation = schema::Interpolation::Linear,
                                bool on_centers = false) {
    constexpr Real kCubic = -0.75;
    // A NaN becomes the lower limit.
    constexpr Real kLimit = 1e15;
    at = at > -kLimit ? (at < kLimit ? at : kLimit) : -kLimit;
    const int taps = interpolation == schema::Interpolation::Nearest  ? 1
                     : interpolation == schema::Interpolation::Linear ? 2
                                                                      : 4;
    const Real base = taps == 1 ? std::nearbyint(at) : std::floor(at);
    for (int step = -(taps - 1) / 2; step <= taps / 2; ++step) {
      const int64_t pixel = resolve(static_cast<int64_t>(base) + step, extent, border, on_centers);
      if (pixel < 0) continue;
      const Real d = std::fabs(at - base - Real(step));
      const Real cubic_slope =
          d <= 1 ? (3 * (kCubic + 2) * d - 2 * (kCubic + 3)) * d : kCubic * ((3 * d - 10) * d + 8);
      pixels[count] = pixel;
      slopes[count] = (step > 0 ? -1 : 1) * (taps == 4 ? cubic_slope : Real(1 - taps));
      weights[count++] = taps == 1 ? 1 : filter_weight(interpolation, d, kCubic);
    }
  }

  // What gives the slope of the interpolated value along this axis.
  GRAVEN_HOST_DEVICE AxisSample derivative() const {
    AxisSample result = *this;
    for (int i = 0; i < count; ++i) result.weights[i] = slopes[i];
    return result;
  }

  GRAVEN_HOST_DEVICE static int64_t resolve(int64_t pixel, int64_t extent, schema::SampleBorder border,
                                            bool on_centers) {
    if (pixel >= 0 && pixel < extent) return pixel;
    if (border == schema::SampleBorder::Zero) return -1;
    if (border == schema::SampleBorder::Clamp || extent == 1) return pixel < 0 ? 0 : extent - 1;
    const int64_t period = on_centers ? 2 * extent - 2 : 2 * extent;
    const int64_t phase = (pixel % period + period) % period;
    return phase < extent ? phase : period - phase - (on_centers ? 0 : 1);
  }
};

// A point in a plane. `plane` is where that starts, in input 0 for reading and in output 0 for spreading.
template <class Real>
struct PlaneSample {
  AxisSample<Real> row, column;
  int64_t width;

  // Calls visit(offset in the plane, weight).
  template <class Visit>
  GRAVEN_HOST_DEVICE void for_each_corner(Visit visit) const {
    for (int a = 0; a < row.count; ++a) {
      for (int b = 0; b < column.count; ++b)
        visit(row.pixels[a] * width + column.pixels[b], row.weights[a] * column.weights[b]);
    }
  }

  template <class Io>
  GRAVEN_HOST_DEVICE Real read(const Io& io, int64_t plane) const {
    Real sum = 0;
    for_each_corner([&](int64_t at, Real weight) { sum += weight * io.load(0, plane + at); });
    return sum;
  }

  // The plane must belong to the calling item.
  template <class Io>
  GRAVEN_HOST_DEVICE void spread(const Io& io, int64_t plane, Real value) const {
    for_each_corner([&](int64_t at, Real weight) { io.add(0, plane + at, weight * value); });
  }

  GRAVEN_HOST_DEVICE PlaneSample along_rows() const { return {row.derivative(), column, width}; }
  GRAVEN_HOST_DEVICE PlaneSample along_columns() const { return {row, column.derivative(), width}; }
};

}  // namespace graven::dnn::portable
