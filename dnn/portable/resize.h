#pragma once

#include "base/type_list.h"
#include "dnn/math/elemwise.h"
#include "dnn/math/indexer.h"
#include "schema/sampling.h"

namespace graven::dnn::portable {

// The weight of a pixel at this distance from a sample.
template <class T>
GRAVEN_HOST_DEVICE T filter_weight(schema::Interpolation interpolation, T distance, T a) {
  const T d = std::fabs(distance);
  if (interpolation == schema::Interpolation::Linear) return d < 1 ? 1 - d : 0;
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

struct ResizeTap {
  int64_t pixel;  // -1 if the output pixel lies outside the input.
  double weight;
};

// Each item is an output pixel, whose taps go to the workspace. Positions are always computed in double.
struct ResizeTaps {
  schema::Interpolation interpolation;
  schema::Alignment alignment;
  schema::Rounding rounding;
  bool exclude_outside;
  int64_t in, out, taps;
  double scale;    // 0 for out / in.
  double stretch;  // Of the filter; above 1 when antialiasing.
  double cubic_coefficient, crop_begin, crop_end;

  GRAVEN_HOST_DEVICE double unscaled(double position) const {
    if (scale == 0) return position * static_cast<double>(in) / static_cast<double>(out);
    // A scale such as 0.6 was rounded to float32, which must not push a position off a whole pixel.
    const double exact = position / scale;
    if (interpolation != schema::Interpolation::Nearest || in >= (1 << 20)) return exact;
    // Nor must it break a tie between two pixels.
    const bool has_ties = rounding == schema::Rounding::HalfDown || rounding == schema::Rounding::HalfUp;
    const double half = std::round(2 * exact) / 2;
    return has_ties && std::fabs(exact - half) <= half * 0x1p-24 ? half : static_cast<float>(exact);
  }

  GRAVEN_HOST_DEVICE double position(double pixel) const {
    using Alignment = schema::Alignment;
    const auto last_in = static_cast<double>(in - 1);
    const auto last_out = static_cast<double>(out - 1);
    const double centered = unscaled(pixel + 0.5) - 0.5;
    switch (alignment) {
      case Alignment::HalfPixel: return centered;
      case Alignment::HalfPixelSymmetric: return centered + (last_in + 1 - unscaled(last_out + 1)) / 2;
      case Alignment::PyTorchHalfPixel: return out == 1 ? 0 : centered;
      case Alignment::Corners: return out == 1 ? 0 : pixel * last_in / last_out;
      case Alignment::Asymmetric: return unscaled(pixel);
      case Alignment::TensorFlowHalfPixel: return centered + 0.5;
      default:
        if (out == 1) return (crop_begin + crop_end) / 2 * last_in;
        return crop_begin * last_in + pixel * (crop_end - crop_begin) * last_in / last_out;
    }
  }

  GRAVEN_HOST_DEVICE double nearest(double at) const {
    switch (rounding) {
      case schema::Rounding::HalfDown: return std::ceil(at - 0.5);
      case schema::Rounding::HalfUp: return std::floor(at + 0.5);
      case schema::Rounding::Down: return std::floor(at);
      default: return std::ceil(at);
    }
  }

  GRAVEN_HOST_DEVICE void compute(int64_t pixel, ResizeTap* result) const {
    const auto last = static_cast<double>(in - 1);
    const auto clamped = [&](double at) { return static_cast<int64_t>(math::clip(at, 0.0, last)); };
    const double at = position(static_cast<double>(pixel));
    if (alignment == schema::Alignment::Crop && !(at >= 0 && at <= last)) {
      result[0] = {-1, 0};
    } else if (interpolation == schema::Interpolation::Nearest) {
      result[0] = {clamped(nearest(at)), 1};
    } else {
      double total = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t step = tap + 1 - taps / 2;
        const double source = std::floor(at) + static_cast<double>(step);
        const bool is_dropped = exclude_outside && (source < 0 || source > last);
        const double weight = filter_weight(interpolation, (source - at) / stretch, cubic_coefficient);
        result[tap] = {clamped(source), is_dropped ? 0 : weight};
        total += result[tap].weight;
      }
      for (int64_t tap = 0; tap < taps; ++tap) result[tap].weight /= total;
    }
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    compute(item, io.template scratch<ResizeTap>() + item * taps);
  }
};

// Each item is one element of the output. A tap of weight 0 is skipped, so that an infinity does not spread.
struct Resize {
  AxisSplit x;
  int64_t out, taps;
  double extrapolation;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const ResizeTap* tap = io.template scratch<ResizeTap>() + item / x.inner % out * taps;
    const int64_t line = item / x.inner / out * x.extent * x.inner + item % x.inner;
    if (tap->pixel < 0) return io.store(0, item, extrapolation);
    if (taps == 1) return io.copy(0, item, 0, line + tap->pixel * x.inner);
    Real sum = 0;
    for (const ResizeTap* end = tap + taps; tap != end; ++tap) {
      if (tap->weight != 0) sum += static_cast<Real>(tap->weight) * io.load(0, line + tap->pixel * x.inner);
    }
    io.store(0, item, sum);
  }
};

using ResizeFunctors = TypeList<Resize, ResizeTaps>;

}  // namespace graven::dnn::portable
