#pragma once

#include "dnn/math/window.h"
#include "dnn/portable/bilinear.h"

// A gradient of x starts as zeros, and each item then adds to planes of its own.
namespace graven::dnn::portable {

struct GridSample {
  // The items are the cells of y, for Forward and ToGrid, or the images of x, a channel each.
  enum class Phase { Forward, ToImage, ToGrid };

  Phase phase;
  schema::Interpolation interpolation;
  schema::SampleBorder border;
  bool align_corners;
  int axes;
  int64_t extents[3];  // Width first; 1 for an absent axis.
  int64_t channels, out_cells;

  template <class Real>
  struct Point {
    AxisSample<Real> along[3];
  };

  template <class Real>
  GRAVEN_HOST_DEVICE Real cells_per_unit(int axis) const {
    return Real(extents[axis] - (align_corners ? 1 : 0)) / 2;
  }

  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE Point<Real> point(const Io& io, int64_t cell) const {
    Point<Real> result;
    for (int axis = 0; axis < axes; ++axis) {
      const Real at =
          (io.load(1, cell * axes + axis) + 1) * cells_per_unit<Real>(axis) - Real(align_corners ? 0 : 0.5);
      result.along[axis] = {at, extents[axis], border, interpolation, align_corners};
    }
    for (int axis = axes; axis < 3; ++axis)
      result.along[axis] = {0, 1, border, schema::Interpolation::Nearest};
    return result;
  }

  // Calls visit(sample in a plane, where the plane starts, its weight).
  template <class Real, class Visit>
  GRAVEN_HOST_DEVICE void for_each_plane(const Point<Real>& at, int64_t image, Visit visit) const {
    const PlaneSample<Real> sample{at.along[1], at.along[0], extents[0]};
    for (int z = 0; z < at.along[2].count; ++z)
      visit(sample, (image * extents[2] + at.along[2].cells[z]) * extents[1] * extents[0],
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
      for (int64_t cell = 0; cell < out_cells; ++cell) {
        const Real dy = io.load(2, item * out_cells + cell);
        for_each_plane(point(io, item / channels * out_cells + cell), item,
                       [&](const PlaneSample<Real>& sample, int64_t plane, Real weight) {
                         sample.spread(io, plane, weight * dy);
                       });
      }
      return;
    }
    const Point<Real> at = point(io, item);
    const int64_t first = item / out_cells * channels;
    const int64_t cell = item % out_cells;
    if (phase == Phase::Forward) {
      for (int64_t image = first; image < first + channels; ++image)
        io.store(0, image * out_cells + cell, read(io, at, image));
      return;
    }
    for (int axis = 0; axis < axes; ++axis) {
      Point<Real> slope = at;
      slope.along[axis] = at.along[axis].derivative();
      Real sum = 0;
      for (int64_t image = first; image < first + channels; ++image)
        sum += read(io, slope, image) * io.load(2, image * out_cells + cell);
      io.store(1, item * axes + axis, sum * cells_per_unit<Real>(axis));
    }
  }
};

// The workspace holds the columns, as (N, cells of y, C, taps): the masked samples of x, or their gradients.
struct DeformableConv {
  enum class Phase {
    Sample,     // An item per element of the mask.
    Multiply,   // Per element of y.
    ToFilter,   // Per weight.
    ToColumns,  // Per element of the columns.
    ToImage,    // Per plane of x.
    ToOffsets,  // Per element of the mask.
  };
  enum Input { X, W, Offset, Mask, Dy };

  Phase phase;
  WindowGeometry g;
  int64_t offset_groups;

  GRAVEN_HOST_DEVICE int64_t depth() const { return g.group_inputs() * g.taps(); }
  GRAVEN_HOST_DEVICE int64_t group_channels() const { return g.in_channels / offset_groups; }

  template <class Io>
  GRAVEN_HOST_DEVICE auto& column(const Io& io, int64_t n, int64_t cell, int64_t row) const {
    return io
        .template scratch<typename Io::Real>()[(n * g.out_cells() + cell) * g.in_channels * g.taps() + row];
  }

  // `map` numbers the planes of the mask. A sample a whole cell before the image has no slope either.
  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE PlaneSample<Real> sample(const Io& io, int64_t map, int64_t cell) const {
    const int64_t tap = map % g.taps();
    const Real y = Real(g.height.source(cell / g.width.out, tap / g.width.taps)) +
                   io.load(Offset, 2 * map * g.out_cells() + cell);
    const Real x = Real(g.width.source(cell % g.width.out, tap % g.width.taps)) +
                   io.load(Offset, (2 * map + 1) * g.out_cells() + cell);
    if (y <= -1 || x <= -1) return {};
    return {{y, g.height.in, schema::SampleBorder::Zero},
            {x, g.width.in, schema::SampleBorder::Zero},
            g.width.in};
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    if (phase == Phase::Sample || phase == Phase::ToOffsets) return at_tap(io, item);
    if (phase != Phase::ToImage) return multiply(io, item);
    for (int64_t tap = 0; tap < g.taps(); ++tap) {
      const int64_t map = item / group_channels() * g.taps() + tap;
      for (int64_t cell = 0; cell < g.out_cells(); ++cell) {
        const auto gradient = column(io, item / g.in_channels, cell, item % g.in_channels * g.taps() + tap);
        sample(io, map, cell)
            .spread(io, item * g.in_cells(), gradient * io.load(Mask, map * g.out_cells() + cell));
      }
    }
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void at_tap(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int64_t map = item / g.out_cells();
    const int64_t cell = item % g.out_cells();
    const PlaneSample<Real> at = sample(io, map, cell);
    const Real mask = io.load(Mask, item);
    Real sums[3] = {};
    for (int64_t plane = map / g.taps() * group_channels(), end = plane + group_channels(); plane < end;
         ++plane) {
      Real& entry =
          column(io, plane / g.in_channels, cell, plane % g.in_channels * g.taps() + map % g.taps());
      const Real value = at.read(io, plane * g.in_cells());
      if (phase == Phase::Sample) {
        entry = mask * value;
        continue;
      }
      sums[0] += entry * at.along_rows().read(io, plane * g.in_cells());
      sums[1] += entry * at.along_columns().read(io, plane * g.in_cells());
      sums[2] += entry * value;
    }
    if (phase == Phase::Sample) return;
    for (int axis = 0; axis < 2; ++axis)
      io.store(1, (2 * map + axis) * g.out_cells() + cell, mask * sums[axis]);
    io.store(2, item, sums[2]);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void multiply(const Io& io, int64_t item) const {
    const int64_t cells = g.out_cells();
    const auto dy = [&](int64_t n, int64_t o, int64_t cell) {
      return io.load(Dy, (n * g.out_channels + o) * cells + cell);
    };
    typename Io::Real sum = 0;
    if (phase == Phase::Multiply) {
      const int64_t o = item / cells % g.out_channels;
      const auto* samples =
          &column(io, item / cells / g.out_channels, item % cells, o / g.group_outputs() * depth());
      for (int64_t k = 0, count = depth(); k < count; ++k) sum += samples[k] * io.load(W, o * count + k);
      io.store(0, item, sum);
    } else if (phase == Phase::ToFilter) {
      const int64_t o = item / depth();
      const int64_t row = o / g.group_outputs() * depth() + item % depth();
      for (int64_t n = 0; n < g.batch; ++n) {
        for (int64_t cell = 0; cell < cells; ++cell) sum += column(io, n, cell, row) * dy(n, o, cell);
      }
      io.store(0, item, sum);
    } else {
      const int64_t index = item / depth() / g.groups;
      for (int64_t o = item / depth() % g.groups * g.group_outputs(), end = o + g.group_outputs(); o < end;
           ++o)
        sum += io.load(W, o * depth() + item % depth()) * dy(index / cells, o, index % cells);
      column(io, 0, 0, item) = sum;
    }
  }
};

}  // namespace graven::dnn::portable
