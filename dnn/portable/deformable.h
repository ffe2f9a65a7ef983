#pragma once

#include "base/type_list.h"
#include "dnn/math/window.h"
#include "dnn/portable/bilinear.h"

// A gradient of x starts as zeros, and each item then adds to channels of its own.
namespace graven::dnn::portable {

// A window whose taps are moved by offsets.
struct Deformation {
  WindowGeometry g;
  int64_t offset_groups;

  GRAVEN_HOST_DEVICE int64_t group_channels() const { return g.in_channels / offset_groups; }

  // `map` numbers the planes of the mask. A sample a whole pixel before the image has no slope either.
  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE PlaneSample<Real> sample(const Io& io, int offsets, int64_t map, int64_t pixel) const {
    const int64_t tap = map % g.taps();
    const Real y = Real(g.height.source(pixel / g.width.out, tap / g.width.taps)) +
                   io.load(offsets, 2 * map * g.out_pixels() + pixel);
    const Real x = Real(g.width.source(pixel % g.width.out, tap % g.width.taps)) +
                   io.load(offsets, (2 * map + 1) * g.out_pixels() + pixel);
    if (y <= -1 || x <= -1) return {};
    return {{y, g.height.in, schema::SampleBorder::Zero},
            {x, g.width.in, schema::SampleBorder::Zero},
            g.width.in};
  }
};

// x is NHWC. An item takes a run of channels, which lies within one group of each kind.
struct DeformablePatches : Deformation {
  enum class Phase {
    Sample,     // An item per pixel of the result, tap and run.
    ToImage,    // Per sample and run.
    ToOffsets,  // Per element of the mask.
  };
  enum Input { X, Offset, Mask, Dy };

  Phase phase;
  int64_t run;

  GRAVEN_HOST_DEVICE int64_t map_of(int64_t n, int64_t channel, int64_t tap) const {
    return (n * offset_groups + channel / group_channels()) * g.taps() + tap;
  }
  GRAVEN_HOST_DEVICE int64_t in_patches(int64_t n, int64_t pixel, int64_t tap, int64_t channel) const {
    const int64_t width = g.group_inputs();
    return (((n * g.out_pixels() + pixel) * g.groups + channel / width) * g.taps() + tap) * width +
           channel % width;
  }
  GRAVEN_HOST_DEVICE int64_t in_image(int64_t n, int64_t pixel, int64_t channel) const {
    return (n * g.in_pixels() + pixel) * g.in_channels + channel;
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    if (phase == Phase::ToOffsets) return to_offsets(io, item / g.out_pixels(), item % g.out_pixels());
    const int64_t channel = item * run % g.in_channels;
    const int64_t place = item * run / g.in_channels;
    if (phase == Phase::ToImage) return to_image(io, place, channel);
    const int64_t pixel = place / g.taps();
    take(io, pixel / g.out_pixels(), pixel % g.out_pixels(), place % g.taps(), channel);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void take(const Io& io, int64_t n, int64_t pixel, int64_t tap, int64_t channel) const {
    using Real = typename Io::Real;
    const int64_t map = map_of(n, channel, tap);
    const Real mask = io.load(Mask, map * g.out_pixels() + pixel);
    int corners = 0;
    int64_t sources[4];
    Real weights[4];
    sample(io, Offset, map, pixel).for_each_corner([&](int64_t at, Real weight) {
      sources[corners] = in_image(n, at, channel);
      weights[corners++] = weight;
    });
    const int64_t first = in_patches(n, pixel, tap, channel);
    for (int64_t c = 0; c < run; ++c) {
      Real sum = 0;
      for (int i = 0; i < corners; ++i) sum += weights[i] * io.load(X, sources[i] + c);
      io.store(0, first + c, mask * sum);
    }
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void to_image(const Io& io, int64_t n, int64_t channel) const {
    using Real = typename Io::Real;
    for (int64_t pixel = 0; pixel < g.out_pixels(); ++pixel) {
      for (int64_t tap = 0; tap < g.taps(); ++tap) {
        const int64_t map = map_of(n, channel, tap);
        const Real mask = io.load(Mask, map * g.out_pixels() + pixel);
        const int64_t first = in_patches(n, pixel, tap, channel);
        sample(io, Offset, map, pixel).for_each_corner([&](int64_t at, Real weight) {
          const int64_t target = in_image(n, at, channel);
          for (int64_t c = 0; c < run; ++c) io.add(0, target + c, weight * mask * io.load(Dy, first + c));
        });
      }
    }
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void to_offsets(const Io& io, int64_t map, int64_t pixel) const {
    using Real = typename Io::Real;
    const int64_t n = map / g.taps() / offset_groups;
    const int64_t begin = map / g.taps() % offset_groups * group_channels();
    const PlaneSample<Real> at = sample(io, Offset, map, pixel);
    Real sums[3] = {};
    for (int a = 0; a < at.row.count; ++a) {
      for (int b = 0; b < at.column.count; ++b) {
        Real dot = 0;
        for (int64_t channel = begin; channel < begin + group_channels(); channel += run) {
          const int64_t source = in_image(n, at.row.pixels[a] * at.width + at.column.pixels[b], channel);
          const int64_t first = in_patches(n, pixel, map % g.taps(), channel);
          for (int64_t c = 0; c < run; ++c) dot += io.load(X, source + c) * io.load(Dy, first + c);
        }
        sums[0] += dot * at.row.slopes[a] * at.column.weights[b];
        sums[1] += dot * at.row.weights[a] * at.column.slopes[b];
        sums[2] += dot * at.row.weights[a] * at.column.weights[b];
      }
    }
    const int64_t item = map * g.out_pixels() + pixel;
    for (int axis = 0; axis < 2; ++axis)
      io.store(1, (2 * map + axis) * g.out_pixels() + pixel, io.load(Mask, item) * sums[axis]);
    io.store(2, item, sums[2]);
  }
};

// The workspace holds the columns, as (N, pixels of y, C, taps): the masked samples of x, or their gradients.
struct DeformableConv : Deformation {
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

  GRAVEN_HOST_DEVICE int64_t depth() const { return g.group_inputs() * g.taps(); }

  template <class Io>
  GRAVEN_HOST_DEVICE auto& column(const Io& io, int64_t n, int64_t pixel, int64_t row) const {
    return io
        .template scratch<typename Io::Real>()[(n * g.out_pixels() + pixel) * g.in_channels * g.taps() + row];
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    if (phase == Phase::Sample || phase == Phase::ToOffsets) return at_tap(io, item);
    if (phase != Phase::ToImage) return multiply(io, item);
    for (int64_t tap = 0; tap < g.taps(); ++tap) {
      const int64_t map = item / group_channels() * g.taps() + tap;
      for (int64_t pixel = 0; pixel < g.out_pixels(); ++pixel) {
        const auto gradient = column(io, item / g.in_channels, pixel, item % g.in_channels * g.taps() + tap);
        sample(io, Offset, map, pixel)
            .spread(io, item * g.in_pixels(), gradient * io.load(Mask, map * g.out_pixels() + pixel));
      }
    }
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void at_tap(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int64_t map = item / g.out_pixels();
    const int64_t pixel = item % g.out_pixels();
    const PlaneSample<Real> at = sample(io, Offset, map, pixel);
    const Real mask = io.load(Mask, item);
    Real sums[3] = {};
    for (int64_t plane = map / g.taps() * group_channels(), end = plane + group_channels(); plane < end;
         ++plane) {
      Real& entry =
          column(io, plane / g.in_channels, pixel, plane % g.in_channels * g.taps() + map % g.taps());
      const Real value = at.read(io, plane * g.in_pixels());
      if (phase == Phase::Sample) {
        entry = mask * value;
        continue;
      }
      sums[0] += entry * at.along_rows().read(io, plane * g.in_pixels());
      sums[1] += entry * at.along_columns().read(io, plane * g.in_pixels());
      sums[2] += entry * value;
    }
    if (phase == Phase::Sample) return;
    for (int axis = 0; axis < 2; ++axis)
      io.store(1, (2 * map + axis) * g.out_pixels() + pixel, mask * sums[axis]);
    io.store(2, item, sums[2]);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void multiply(const Io& io, int64_t item) const {
    const int64_t pixels = g.out_pixels();
    const auto dy = [&](int64_t n, int64_t o, int64_t pixel) {
      return io.load(Dy, (n * g.out_channels + o) * pixels + pixel);
    };
    typename Io::Real sum = 0;
    if (phase == Phase::Multiply) {
      const int64_t o = item / pixels % g.out_channels;
      const auto* samples =
          &column(io, item / pixels / g.out_channels, item % pixels, o / g.group_outputs() * depth());
      for (int64_t k = 0, count = depth(); k < count; ++k) sum += samples[k] * io.load(W, o * count + k);
      io.store(0, item, sum);
    } else if (phase == Phase::ToFilter) {
      const int64_t o = item / depth();
      const int64_t row = o / g.group_outputs() * depth() + item % depth();
      for (int64_t n = 0; n < g.batch; ++n) {
        for (int64_t pixel = 0; pixel < pixels; ++pixel) sum += column(io, n, pixel, row) * dy(n, o, pixel);
      }
      io.store(0, item, sum);
    } else {
      const int64_t index = item / depth() / g.groups;
      for (int64_t o = item / depth() % g.groups * g.group_outputs(), end = o + g.group_outputs(); o < end;
           ++o)
        sum += io.load(W, o * depth() + item % depth()) * dy(index / pixels, o, index % pixels);
      column(io, 0, 0, item) = sum;
    }
  }
};

using DeformableFunctors = TypeList<DeformableConv, DeformablePatches>;

}  // namespace graven::dnn::portable
