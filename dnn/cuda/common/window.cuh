#pragma once

#include "dnn/math/window.h"

namespace graven::dnn::cuda {

struct Element {
  Pixel pixel;
  int64_t channel;
};

// The element at a position of a dense image, so that neighbouring threads touch neighbouring memory.
__device__ inline Element element_at(int64_t position, bool channels_last, int64_t channels, int64_t depth,
                                     int64_t height, int64_t width) {
  const auto take = [&](int64_t extent) {
    if (extent == 1) return int64_t{0};
    const int64_t rest = position / extent, index = position - rest * extent;
    position = rest;
    return index;
  };
  Element element;
  if (channels_last) element.channel = take(channels);
  element.pixel.x = take(width);
  element.pixel.y = take(height);
  element.pixel.z = take(depth);
  if (!channels_last) element.channel = take(channels);
  element.pixel.n = position;
  return element;
}

__device__ inline Element output_element(const WindowGeometry& g, int64_t position) {
  return element_at(position, g.channels_last, g.out_channels, g.depth.out, g.height.out, g.width.out);
}

__device__ inline Element input_element(const WindowGeometry& g, int64_t position) {
  return element_at(position, g.channels_last, g.in_channels, g.depth.in, g.height.in, g.width.in);
}

// The pixel on the other side of a tap, or -1: the input pixel that an output pixel reads, or with kBackward
// the output pixel that reads an input pixel.
template <bool kBackward>
__device__ inline int64_t across_tap(const WindowAxis& axis, int64_t pixel, int64_t tap) {
  if constexpr (kBackward) {
    const int64_t distance = pixel - axis.source(0, tap);
    if (distance < 0) return -1;
    const int64_t reader = axis.stride <= 2 ? distance >> (axis.stride - 1) : distance / axis.stride;
    return reader * axis.stride == distance && reader < axis.out ? reader : -1;
  } else {
    const int64_t source = axis.source(pixel, tap);
    return axis.inside(source) ? source : -1;
  }
}

// Calls visit(tap, pixel) for each tap that has a pixel on its other side. Unlike
// WindowGeometry::for_each_tap, the forward walk divides nothing.
template <bool kBackward = false, class Visit>
__device__ __forceinline__ void walk_taps(const WindowGeometry& g, const Pixel& pixel, Visit visit) {
  const int64_t height = kBackward ? g.height.out : g.height.in;
  const int64_t width = kBackward ? g.width.out : g.width.in;
  for (int64_t a = 0; a < g.depth.taps; ++a) {
    const int64_t z = across_tap<kBackward>(g.depth, pixel.z, a);
    for (int64_t b = 0; z >= 0 && b < g.height.taps; ++b) {
      const int64_t y = across_tap<kBackward>(g.height, pixel.y, b);
#pragma unroll 1
      for (int64_t c = 0; y >= 0 && c < g.width.taps; ++c) {
        const int64_t x = across_tap<kBackward>(g.width, pixel.x, c);
        if (x >= 0) visit((a * g.height.taps + b) * g.width.taps + c, (z * height + y) * width + x);
      }
    }
  }
}

}  // namespace graven::dnn::cuda
