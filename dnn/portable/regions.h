#pragma once

#include "base/type_list.h"
#include "dnn/portable/bilinear.h"

// Pooling over boxes. Forwards, each item is one element of y. Backwards, dx starts as zeros, and each item
// is one channel of it, to which every bin of that channel adds.
namespace graven::dnn::portable {

struct Regions {
  struct Axis {
    int64_t in, out;
  };

  // One element of y.
  struct Bin {
    int64_t at, box, row, column;
    int64_t plane;  // Where its channel of its sample starts in x.
  };

  bool is_backward;
  int rois;  // Which input.
  int64_t batch, channels, boxes;
  Axis height, width;

  // x0, y0, x1 or y1.
  template <class Io>
  GRAVEN_HOST_DEVICE auto corner(const Io& io, const Bin& bin, int which) const {
    return io.load(rois, bin.box * 5 + 1 + which);
  }

  template <class Io, class Visit>
  GRAVEN_HOST_DEVICE void with_bin(const Io& io, int64_t at, Visit visit) const {
    const int64_t image = at / width.out / height.out;
    const int64_t n = io.integer(rois, image / channels * 5);
    if (!io.check(n, batch)) return;
    visit(Bin{at, image / channels, at / width.out % height.out, at % width.out,
              (n * channels + image % channels) * height.in * width.in});
  }

  template <class Io, class Visit>
  GRAVEN_HOST_DEVICE void for_each_bin(const Io& io, int64_t item, Visit visit) const {
    const int64_t bins = is_backward ? height.out * width.out : 1;
    for (int64_t index = 0; index < (is_backward ? boxes * bins : 1); ++index)
      with_bin(io, (index / bins * channels + item) * bins + index % bins, visit);
  }
};

// Whether a value replaces the maximum so far. The first NaN stays.
template <class Real>
GRAVEN_HOST_DEVICE bool exceeds(Real value, Real largest) {
  return !(value <= largest) && !std::isnan(largest);
}

struct ROIAlign {
  template <class Real>
  struct Span {
    Real start, size;
    int64_t samples;
  };

  static constexpr int64_t kMostSamples = 1 << 14;

  Regions r;
  schema::ROIAlignMode mode;
  schema::SampleBorder border;
  double spatial_scale, offset, least_extent;
  int64_t samples[2];  // Width first.

  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE Span<Real> span(const Io& io, const Regions::Bin& bin, int axis) const {
    const Real first = r.corner(io, bin, axis) * Real(spatial_scale) - Real(offset);
    const Real last = r.corner(io, bin, axis + 2) * Real(spatial_scale) - Real(offset);
    const Real size =
        math::maximum(last - first, Real(least_extent)) / Real(axis == 0 ? r.width.out : r.height.out);
    const Real adaptive = size > 0 ? std::ceil(math::minimum(size, Real(1e15))) : 0;
    return {first + Real(axis == 0 ? bin.column : bin.row) * size, size,
            samples[axis] > 0 ? samples[axis] : static_cast<int64_t>(adaptive)};
  }

  template <class Real>
  GRAVEN_HOST_DEVICE AxisSample<Real> sample(int64_t extent, const Span<Real>& in, int64_t index) const {
    const Real at = in.start + (Real(index) + Real(0.5)) * in.size / Real(in.samples);
    if (at < -1 || at > Real(extent)) return {};
    return {border == schema::SampleBorder::Clamp ? math::clip<Real>(at, 0, Real(extent - 1)) : at, extent,
            border};
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    r.for_each_bin(io, item, [&](const Regions::Bin& bin) {
      const Span<Real> rows = span(io, bin, 1);
      const Span<Real> columns = span(io, bin, 0);
      if (!io.check(math::maximum(rows.samples, columns.samples), kMostSamples + 1)) return;
      const auto point = [&](int64_t index) {
        return PlaneSample<Real>{sample(r.height.in, rows, index / columns.samples),
                                 sample(r.width.in, columns, index % columns.samples), r.width.in};
      };
      const int64_t count = rows.samples * columns.samples;
      r.is_backward ? backward(io, bin, count, point) : forward(io, bin, count, point);
    });
  }

  template <class Io, class Point>
  GRAVEN_HOST_DEVICE void forward(const Io& io, const Regions::Bin& bin, int64_t count, Point point) const {
    using Real = typename Io::Real;
    using Mode = schema::ROIAlignMode;
    Real result = 0;
    int64_t winner = 0;
    for (int64_t index = 0; index < count; ++index) {
      Real value = 0;
      int corners = 0;
      point(index).for_each_corner([&](int64_t at, Real weight) {
        const Real term = weight * io.load(0, bin.plane + at);
        value = mode == Mode::MaxTerm && corners++ > 0 ? math::maximum(value, term) : value + term;
      });
      if (mode == Mode::Average) {
        result += value;
      } else if (index == 0 || exceeds(value, result)) {
        result = value;
        winner = index;
      }
    }
    io.store(0, bin.at, mode == Mode::Average && count > 0 ? result / Real(count) : result);
    if (mode == Mode::Max) io.store(1, bin.at, winner);
  }

  template <class Io, class Point>
  GRAVEN_HOST_DEVICE void backward(const Io& io, const Regions::Bin& bin, int64_t count, Point point) const {
    const auto dy = io.load(0, bin.at);
    if (mode == schema::ROIAlignMode::Average) {
      for (int64_t index = 0; index < count; ++index)
        point(index).spread(io, bin.plane, dy / decltype(dy)(count));
    } else if (count > 0 && io.check(io.integer(3, bin.at), count)) {
      point(io.integer(3, bin.at)).spread(io, bin.plane, dy);
    }
  }
};

struct ROIPooling {
  struct Pixels {
    int64_t begin, end;
  };

  Regions r;
  bool is_max;
  double scale;

  // In float32 whatever the tensors are, since rounding decides which pixels belong to a bin.
  template <class Io>
  GRAVEN_HOST_DEVICE Pixels pixels(const Io& io, const Regions::Bin& bin, int axis) const {
    const Regions::Axis& along = axis == 0 ? r.width : r.height;
    const auto edge = [&](int which) {
      return std::round(static_cast<float>(r.corner(io, bin, which)) * static_cast<float>(scale));
    };
    const float size = math::maximum(edge(axis + 2) - edge(axis) + 1, 1.0F) / static_cast<float>(along.out);
    const auto pixel = static_cast<float>(axis == 0 ? bin.column : bin.row);
    const auto clipped = [&](double at) {
      return at > 0 ? static_cast<int64_t>(math::minimum(at, static_cast<double>(along.in))) : 0;
    };
    return {clipped(edge(axis) + std::floor(pixel * size)),
            clipped(edge(axis) + std::ceil((pixel + 1) * size))};
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    r.for_each_bin(io, item, [&](const Regions::Bin& bin) {
      if (r.is_backward && is_max) {
        const int64_t winner = io.integer(3, bin.at);
        if (winner != -1 && io.check(winner, r.height.in * r.width.in))
          io.add(0, bin.plane + winner, io.load(0, bin.at));
        return;
      }
      const Pixels rows = pixels(io, bin, 1);
      const Pixels columns = pixels(io, bin, 0);
      const auto count = Real((rows.end - rows.begin) * (columns.end - columns.begin));
      Real result = 0;
      int64_t winner = -1;
      for (int64_t y = rows.begin; y < rows.end; ++y) {
        for (int64_t at = y * r.width.in + columns.begin; at < y * r.width.in + columns.end; ++at) {
          if (r.is_backward) {
            io.add(0, bin.plane + at, io.load(0, bin.at) / count);
          } else if (!is_max) {
            result += io.load(0, bin.plane + at) / count;
          } else if (winner < 0 || exceeds(io.load(0, bin.plane + at), result)) {
            result = io.load(0, bin.plane + at);
            winner = at;
          }
        }
      }
      if (!r.is_backward) io.store(0, bin.at, result);
      if (is_max) io.store(1, bin.at, winner);
    });
  }
};

// For the gradient of trans, each item is a box, and adds to its own zeros.
struct DeformablePSROIPooling {
  enum Input { X, Rois, Trans, Dy, Count };

  template <class Real>
  struct Span {
    Real start, step;
    Real reach;  // How far the bin moves per unit of trans.
    int64_t shift_at;
  };

  Regions r;
  bool to_trans, no_trans;
  double spatial_scale, trans_std;
  int64_t parts, samples;

  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE Span<Real> span(const Io& io, const Regions::Bin& bin, int axis) const {
    const Real first = std::round(r.corner(io, bin, axis)) * Real(spatial_scale) - Real(0.5);
    const Real last = (std::round(r.corner(io, bin, axis + 2)) + 1) * Real(spatial_scale) - Real(0.5);
    const Real extent = math::maximum(last - first, Real(0.1));
    const Real size = extent / Real(axis == 0 ? r.width.out : r.height.out);
    const int64_t at = ((bin.box * 2 + axis) * parts + bin.row * parts / r.height.out) * parts +
                       bin.column * parts / r.width.out;
    const Real reach = extent * Real(trans_std);
    return {
        first + Real(axis == 0 ? bin.column : bin.row) * size + (no_trans ? 0 : io.load(Trans, at) * reach),
        size / Real(samples), reach, at};
  }

  // A sample on a whole pixel has no slope.
  template <class Real>
  GRAVEN_HOST_DEVICE static AxisSample<Real> sample(int64_t extent, const Span<Real>& in, int64_t index) {
    const Real at = in.start + Real(index) * in.step;
    if (!(at >= Real(-0.5) && at <= Real(extent) - Real(0.5))) return {};
    const Real clamped = math::clip<Real>(at, 0, Real(extent - 1));
    const bool is_whole = clamped == std::floor(clamped);
    return {clamped, extent, schema::SampleBorder::Clamp,
            is_whole ? schema::Interpolation::Nearest : schema::Interpolation::Linear};
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void pool(const Io& io, const Regions::Bin& bin) const {
    using Real = typename Io::Real;
    const Span<Real> rows = span(io, bin, 1);
    const Span<Real> columns = span(io, bin, 0);
    Real sum = 0;
    int64_t count = 0;
    for (int64_t index = 0; index < samples * samples; ++index) {
      const PlaneSample<Real> at{sample(r.height.in, rows, index / samples),
                                 sample(r.width.in, columns, index % samples), r.width.in};
      if (at.row.count == 0 || at.column.count == 0) continue;
      if (!r.is_backward) {
        sum += at.read(io, bin.plane);
        ++count;
        continue;
      }
      const Real share = io.load(Dy, bin.at) / io.load(Count, bin.at);
      if (to_trans) {
        io.add(1, rows.shift_at, share * rows.reach * at.along_rows().read(io, bin.plane));
        io.add(1, columns.shift_at, share * columns.reach * at.along_columns().read(io, bin.plane));
      } else {
        at.spread(io, bin.plane, share);
      }
    }
    if (r.is_backward) return;
    io.store(0, bin.at, count > 0 ? sum / Real(count) : 0);
    io.store(1, bin.at, count);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const auto visit = [&](const Regions::Bin& bin) { pool(io, bin); };
    if (!to_trans) return r.for_each_bin(io, item, visit);
    const int64_t bins = r.channels * r.height.out * r.width.out;
    for (int64_t at = item * bins; at < (item + 1) * bins; ++at) r.with_bin(io, at, visit);
  }
};

using RegionsFunctors = TypeList<DeformablePSROIPooling, ROIAlign, ROIPooling>;

}  // namespace graven::dnn::portable
