#pragma once

#include <cmath>

#include "base/type_list.h"
#include "dnn/math/window_adjoint.h"
#include "schema/pooling.h"

// Each item is one element of the output, and input 0 is x.
namespace graven::dnn::portable {

// The position in x of the first maximum in the window of a pixel, or -1.
template <class Io>
GRAVEN_HOST_DEVICE int64_t first_maximum(const Io& io, const WindowGeometry& g, const ImageIndex& y) {
  int64_t best = -1;
  typename Io::Real largest = 0;
  g.for_each_tap(g.out_pixel(y.pixel), [&](int64_t, int64_t pixel) {
    const int64_t at = offset_of(g.in_strides(), {y.sample, y.channel, pixel});
    const auto value = io.load(0, at);
    if (best >= 0 && (value <= largest || std::isnan(largest))) return;
    best = at;
    largest = value;
  });
  return best;
}

struct PoolingIndices {
  WindowGeometry g;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    io.store(0, item, first_maximum(io, g, image_index(g, g.out_channels, g.out_pixels(), item)));
  }
};

struct PoolingBackward {
  WindowGeometry g;
  schema::PoolingMode mode;
  bool is_adaptive;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const ImageIndex x = image_index(g, g.in_channels, g.in_pixels(), item);
    typename Io::Real sum = 0;
    const auto collect = [&](const WindowGeometry& window, int64_t pixel) {
      sum += share(io, window, {x.sample, x.channel, pixel}, item);
    };
    if (is_adaptive) {
      for_each_adaptive_reader(x.pixel, collect);
    } else {
      for_each_reader(g, x.pixel, [&](int64_t, int64_t pixel) { collect(g, pixel); });
    }
    io.store(0, item, sum);
  }

  // What an element of dy gives to one in its window.
  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE Real share(const Io& io, const WindowGeometry& window, const ImageIndex& y,
                                int64_t item) const {
    const int result = is_adaptive ? 2 : 1;
    const int64_t at = offset_of(g.out_strides(), y);
    if (mode == schema::PoolingMode::Max) {
      const bool wins = !(io.load(0, item) < io.load(result, at)) && first_maximum(io, window, y) == item;
      return wins ? io.load(result + 1, at) : 0;
    }
    const Pixel pixel = g.out_pixel(y.pixel);
    const auto inside = [](const WindowAxis& axis, int64_t i) {
      return axis.taps_below(i, axis.in) - axis.taps_below(i, 0);
    };
    const int64_t count =
        mode == schema::PoolingMode::Average
            ? window.padded_taps(pixel)
            : inside(window.depth, pixel.z) * inside(window.height, pixel.y) * inside(window.width, pixel.x);
    return io.load(result + 1, at) / Real(count);
  }

  // The pixels that cover an input pixel are found as those that an output pixel covers.
  template <class Visit>
  GRAVEN_HOST_DEVICE void for_each_adaptive_reader(int64_t pixel, Visit visit) const {
    const auto turned = [](const WindowAxis& axis) { return WindowAxis{.in = axis.out, .out = axis.in}; };
    const WindowGeometry back{.depth = turned(g.depth), .height = turned(g.height), .width = turned(g.width)};
    const Pixel source = back.out_pixel(pixel);
    adaptive_window(back, source).for_each_tap(source, [&](int64_t, int64_t reader) {
      visit(adaptive_window(g, g.out_pixel(reader)), reader);
    });
  }
};

using PoolingFunctors = TypeList<PoolingBackward, PoolingIndices>;

}  // namespace graven::dnn::portable
