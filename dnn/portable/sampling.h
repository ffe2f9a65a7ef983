#pragma once

#include "base/type_list.h"
#include "dnn/portable/bilinear.h"

// A gradient of x starts as zeros, and each item then adds to planes of its own.
namespace graven::dnn::portable {

struct GridSample {
  // The items are the pixels of y, for Forward and ToGrid, or the images of x, a channel each.
  enum class Phase { Forward, ToImage, ToGrid };

  Phase phase;
  schema::Interpolation interpolation;
  schema::SampleBorder border;
  bool align_corners;
  int axes;
  int64_t extents[3];  // Width first; 1 for an absent axis.
  int64_t channels, out_pixels;

  template <class Real>
  struct Point {
    AxisSample<Real> along[3];
  };

  template <class Real>
  GRAVEN_HOST_DEVICE Real pixels_per_unit(int axis) const {
    return Real(extents[axis] - (align_corners ? 1 : 0)) / 2;
  }

  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE AxisSample<Real> along(const Io& io, int64_t pixel, int axis,
                                            schema::Interpolation by) const {
    const Real at =
        (io.load(1, pixel * axes + axis) + 1) * pixels_per_unit<Real>(axis) - Real(align_corners ? 0 : 0.5);
    return {at, extents[axis], border, by, align_corners};
  }

  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE Point<Real> point(const Io& io, int64_t pixel) const {
    Point<Real> result;
    for (int axis = 0; axis < axes; ++axis) result.along[axis] = along(io, pixel, axis, interpolation);
    for (int axis = axes; axis < 3; ++axis)
      result.along[axis] = {0, 1, border, schema::Interpolation::Nearest};
    return result;
  }

  // Calls visit(sample in a plane, where the plane starts, its weight).
  template <class Real, class Visit>
  GRAVEN_HOST_DEVICE void for_each_plane(const Point<Real>& at, int64_t image, Visit visit) const {
    const PlaneSample<Real> sample{at.along[1], at.along[0], extents[0]};
    for (int z = 0; z < at.along[2].count; ++z)
      visit(sample, (image * extents[2] + at.along[2].pixels[z]) * extents[1] * extents[0],
            at.along[2].weights[z]);
  }

  template <class Io, class Real>
  GRAVEN_HOST_DEVICE Real read(const Io& io, const Point<Real>& at, int64_t image) const {
    Real sum = 0;
    for_each_plane(at, image, [&](const PlaneSample<Real>& sample, int64_t plane, Real weight) {
      sum += weight * sample.read(io, plane);
    });
    return sum;
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    if (phase == Phase::ToImage) {
      for (int64_t pixel = 0; pixel < out_pixels; ++pixel) {
        const Real dy = io.load(2, item * out_pixels + pixel);
        for_each_plane(point(io, item / channels * out_pixels + pixel), item,
                       [&](const PlaneSample<Real>& sample, int64_t plane, Real weight) {
                         sample.spread(io, plane, weight * dy);
                       });
      }
      return;
    }
    const Point<Real> at = point(io, item);
    const int64_t first = item / out_pixels * channels;
    const int64_t pixel = item % out_pixels;
    if (phase == Phase::Forward) {
      for (int64_t image = first; image < first + channels; ++image)
        io.store(0, image * out_pixels + pixel, read(io, at, image));
      return;
    }
    for (int axis = 0; axis < axes; ++axis) {
      Point<Real> slope = at;
      slope.along[axis] = at.along[axis].derivative();
      Real sum = 0;
      for (int64_t image = first; image < first + channels; ++image)
        sum += read(io, slope, image) * io.load(2, image * out_pixels + pixel);
      io.store(1, item * axes + axis, sum * pixels_per_unit<Real>(axis));
    }
  }
};

using SamplingFunctors = TypeList<GridSample>;

}  // namespace graven::dnn::portable
