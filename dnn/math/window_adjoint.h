#pragma once

#include "dnn/math/window.h"

// A sliding window seen from its input.
namespace graven::dnn {

// The input pixel that a tap of an output pixel reads, or -1 for the padding.
GRAVEN_HOST_DEVICE inline int64_t source_of(const WindowGeometry& g, const Pixel& pixel, int64_t tap) {
  const int64_t z = g.depth.source(pixel.z, tap / g.width.taps / g.height.taps);
  const int64_t y = g.height.source(pixel.y, tap / g.width.taps % g.height.taps);
  const int64_t x = g.width.source(pixel.x, tap % g.width.taps);
  return g.depth.inside(z) && g.height.inside(y) && g.width.inside(x) ? (z * g.height.in + y) * g.width.in + x
                                                                      : -1;
}

// The output pixel whose tap reads this input pixel, or -1.
GRAVEN_HOST_DEVICE inline int64_t reader_of(const WindowAxis& axis, int64_t position, int64_t tap) {
  const int64_t distance = position - axis.source(0, tap);
  return distance >= 0 && distance % axis.stride == 0 && distance / axis.stride < axis.out
             ? distance / axis.stride
             : -1;
}

// Calls visit(tap, output pixel) for each tap that reads an input pixel. Pixels count within one sample.
template <class Visit>
GRAVEN_HOST_DEVICE void for_each_reader(const WindowGeometry& g, int64_t pixel, Visit visit) {
  const int64_t row = pixel / g.width.in;
  for (int64_t a = 0; a < g.depth.taps; ++a) {
    const int64_t z = reader_of(g.depth, row / g.height.in, a);
    for (int64_t b = 0; z >= 0 && b < g.height.taps; ++b) {
      const int64_t y = reader_of(g.height, row % g.height.in, b);
      for (int64_t c = 0; y >= 0 && c < g.width.taps; ++c) {
        const int64_t x = reader_of(g.width, pixel % g.width.in, c);
        if (x >= 0)
          visit((a * g.height.taps + b) * g.width.taps + c, (z * g.height.out + y) * g.width.out + x);
      }
    }
  }
}

// For an adaptive pooling: a window that stands still, over the pixels that one output pixel covers.
GRAVEN_HOST_DEVICE inline WindowGeometry adaptive_window(WindowGeometry g, const Pixel& pixel) {
  const auto covering = [](const WindowAxis& axis, int64_t i) {
    const int64_t begin = i * axis.in / axis.out;
    const int64_t end = ((i + 1) * axis.in + axis.out - 1) / axis.out;
    return WindowAxis{.in = axis.in, .out = axis.out, .taps = end - begin, .stride = 0, .pad_begin = -begin};
  };
  g.depth = covering(g.depth, pixel.z);
  g.height = covering(g.height, pixel.y);
  g.width = covering(g.width, pixel.x);
  return g;
}

// An element of an image or filter.
struct ImageIndex {
  int64_t sample, channel, pixel;
};

GRAVEN_HOST_DEVICE inline ImageIndex image_index(const WindowGeometry& g, int64_t channels, int64_t pixels,
                                                 int64_t offset) {
  const ImageStrides strides = g.strides(channels, pixels);
  return {offset / strides.sample, offset / strides.channel % channels, offset / strides.pixel % pixels};
}

GRAVEN_HOST_DEVICE inline int64_t offset_of(const ImageStrides& strides, const ImageIndex& index) {
  return index.sample * strides.sample + index.channel * strides.channel + index.pixel * strides.pixel;
}

}  // namespace graven::dnn
