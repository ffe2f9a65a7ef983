#pragma once

#include "dnn/math/window.h"
#include "dnn/portable/resize.h"

namespace graven::dnn::portable {

// The cells around a position along one axis, with their weights. Those that read 0 are left out.
template <class Real>
struct AxisSample {
  int count = 0;
  int64_t cells[4];
  Real weights[4];

  AxisSample() = default;

  // `on_centers`: whether a reflection turns at the centres of the outer cells, and not at their edges.
  GRAVEN_HOST_DEVICE AxisSample(Real at, int64_t extent, schema::SampleBorder border,
                                schema::Interpolation interpolation = schema::Interpolation::Linear,
                                bool on_centers = false) {
    // A NaN becomes the lower limit.
    constexpr Real kLimit = 1e15;
    at = at > -kLimit ? (at < kLimit ? at : kLimit) : -kLimit;
    const bool is_nearest = interpolation == schema::Interpolation::Nearest;
    const int taps = is_nearest ? 1 : interpolation == schema::Interpolation::Linear ? 2 : 4;
    const Real base = is_nearest ? std::nearbyint(at) : std::floor(at);
    for (int step = -(taps - 1) / 2; step <= taps / 2; ++step) {
      const int64_t cell = resolve(static_cast<int64_t>(base) + step, extent, border, on_centers);
      if (cell < 0) continue;
      cells[count] = cell;
      weights[count++] = is_nearest ? 1 : filter_weight<Real>(interpolation, at - base - step, -0.75);
    }
  }

  GRAVEN_HOST_DEVICE static int64_t resolve(int64_t cell, int64_t extent, schema::SampleBorder border,
                                            bool on_centers) {
    if (cell >= 0 && cell < extent) return cell;
    if (border == schema::SampleBorder::Zero) return -1;
    if (border == schema::SampleBorder::Clamp || extent == 1) return cell < 0 ? 0 : extent - 1;
    const int64_t period = on_centers ? 2 * extent - 2 : 2 * extent;
    const int64_t phase = (cell % period + period) % period;
    return phase < extent ? phase : period - phase - (on_centers ? 0 : 1);
  }
};

// Calls visit(weighted value) for each corner of a sample in the plane of input 0 that starts at `plane`.
template <class Io, class Sample, class Visit>
GRAVEN_HOST_DEVICE void for_each_corner(const Io& io, int64_t plane, int64_t width, const Sample& row,
                                        const Sample& column, Visit visit) {
  for (int a = 0; a < row.count; ++a) {
    for (int b = 0; b < column.count; ++b)
      visit(row.weights[a] * column.weights[b] * io.load(0, plane + row.cells[a] * width + column.cells[b]));
  }
}

template <class Io, class Sample>
GRAVEN_HOST_DEVICE auto interpolate(const Io& io, int64_t plane, int64_t width, const Sample& row,
                                    const Sample& column) {
  typename Io::Real sum = 0;
  for_each_corner(io, plane, width, row, column, [&](auto term) { sum += term; });
  return sum;
}

// Each item is one cell of the output, with all its channels.
struct GridSample {
  schema::Interpolation interpolation;
  schema::SampleBorder border;
  bool align_corners;
  int axes;
  int64_t extents[3];  // Width first; 1 for an absent axis.
  int64_t channels, out_cells;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    AxisSample<Real> along[3];
    for (int axis = 0; axis < 3; ++axis) {
      if (axis >= axes) {
        along[axis] = {0, 1, border, schema::Interpolation::Nearest};
        continue;
      }
      const Real share = io.load(1, item * axes + axis) + 1;
      const auto extent = static_cast<Real>(extents[axis]);
      const Real at = align_corners ? share / 2 * (extent - 1) : (share * extent - 1) / 2;
      along[axis] = {at, extents[axis], border, interpolation, align_corners};
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t image = item / out_cells * channels + channel;
      Real sum = 0;
      for (int z = 0; z < along[2].count; ++z) {
        const int64_t plane = (image * extents[2] + along[2].cells[z]) * extents[1] * extents[0];
        sum += along[2].weights[z] * interpolate(io, plane, extents[0], along[1], along[0]);
      }
      io.store(0, image * out_cells + item % out_cells, sum);
    }
  }
};

// Each item is one element of the output.
struct ROIAlign {
  struct Axis {
    int64_t in, out, samples;
  };

  template <class Real>
  struct Bin {
    Real start, size;
    int64_t samples;
  };

  static constexpr int64_t kMostSamples = 1 << 14;

  schema::ROIAlignMode mode;
  schema::SampleBorder border;
  double spatial_scale, offset, least_extent;
  int64_t batch, channels;
  Axis height, width;

  // The box's two edges along the axis are at `edge` and two further on in rois.
  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE Bin<Real> bin(const Io& io, const Axis& axis, int64_t edge, int64_t cell) const {
    const Real first = io.load(1, edge) * Real(spatial_scale) - Real(offset);
    const Real last = io.load(1, edge + 2) * Real(spatial_scale) - Real(offset);
    const Real size = math::maximum(last - first, Real(least_extent)) / Real(axis.out);
    const Real adaptive = size > 0 ? std::ceil(math::minimum(size, Real(1e15))) : 0;
    return {first + Real(cell) * size, size,
            axis.samples > 0 ? axis.samples : static_cast<int64_t>(adaptive)};
  }

  template <class Real>
  GRAVEN_HOST_DEVICE AxisSample<Real> sample(const Axis& axis, const Bin<Real>& in, int64_t index) const {
    const Real at = in.start + (Real(index) + Real(0.5)) * in.size / Real(in.samples);
    if (at < -1 || at > Real(axis.in)) return {};
    const bool clamps = border == schema::SampleBorder::Clamp;
    return {clamps ? math::clip<Real>(at, 0, Real(axis.in - 1)) : at, axis.in, border};
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    using Mode = schema::ROIAlignMode;
    const int64_t image = item / width.out / height.out;
    const int64_t roi = image / channels * 5;
    const int64_t n = io.integer(1, roi);
    const Bin<Real> rows = bin(io, height, roi + 2, item / width.out % height.out);
    const Bin<Real> columns = bin(io, width, roi + 1, item % width.out);
    if (!io.check(n, batch) || !io.check(math::maximum(rows.samples, columns.samples), kMostSamples + 1))
      return;

    const int64_t plane = (n * channels + image % channels) * height.in * width.in;
    const int64_t count = rows.samples * columns.samples;
    Real result = 0;
    int64_t winner = 0;
    for (int64_t a = 0; a < rows.samples; ++a) {
      const AxisSample<Real> row = sample(height, rows, a);
      for (int64_t b = 0; b < columns.samples; ++b) {
        Real value = 0;
        int corners = 0;
        for_each_corner(io, plane, width.in, row, sample(width, columns, b), [&](Real term) {
          value = mode == Mode::MaxTerm && corners++ > 0 ? math::maximum(value, term) : value + term;
        });
        if (mode == Mode::Average) {
          result += value;
        } else if (a + b == 0 || (!(value <= result) && !std::isnan(result))) {
          result = value;
          winner = a * columns.samples + b;
        }
      }
    }
    io.store(0, item, mode == Mode::Average && count > 0 ? result / Real(count) : result);
    if (mode == Mode::Max) io.store(1, item, winner);
  }
};

// The samples of a DeformableConv go to the workspace as (N, output cells, C, taps). Each item is a tap of an
// output cell, for one group of offsets.
struct DeformableColumns {
  WindowGeometry g;
  int64_t offset_groups;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int64_t tap = item % g.taps();
    const int64_t group = item / g.taps() % offset_groups;
    const int64_t index = item / g.taps() / offset_groups;
    const Cell cell = g.out_cell(index);
    const int64_t map = (cell.n * offset_groups + group) * g.taps() + tap;
    const auto read = [&](int input, int64_t from) {
      return io.load(input, from * g.out_cells() + index % g.out_cells());
    };
    const AxisSample<Real> row(Real(g.height.source(cell.y, tap / g.width.taps)) + read(2, 2 * map),
                               g.height.in, schema::SampleBorder::Zero);
    const AxisSample<Real> column(Real(g.width.source(cell.x, tap % g.width.taps)) + read(2, 2 * map + 1),
                                  g.width.in, schema::SampleBorder::Zero);
    const Real mask = read(3, map);
    const int64_t channels = g.in_channels / offset_groups;
    for (int64_t c = group * channels; c < (group + 1) * channels; ++c) {
      io.template scratch<Real>()[(index * g.in_channels + c) * g.taps() + tap] =
          mask * interpolate(io, (cell.n * g.in_channels + c) * g.in_cells(), g.width.in, row, column);
    }
  }
};

// Each item is one element of the output.
struct DeformableProduct {
  WindowGeometry g;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int64_t depth = g.group_inputs() * g.taps();
    const int64_t o = item / g.out_cells() % g.out_channels;
    const int64_t index = item / g.out_cells() / g.out_channels * g.out_cells() + item % g.out_cells();
    const Real* samples = io.template scratch<Real>() + (index * g.groups + o / g.group_outputs()) * depth;
    Real sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += samples[k] * io.load(1, o * depth + k);
    io.store(0, item, sum);
  }
};

}  // namespace graven::dnn::portable
