#pragma once

#include <algorithm>

#include "dnn/geometry.h"

// A walk over the windows of an NHWC image in long steps, for kernels that spend little on a single tap.
namespace graven::dnn::cpu {

// Neighbouring pixels of one line of the result, whose windows have the same taps in the image.
struct PixelSpan {
  PixelSpan(const WindowGeometry& g, const Pixel& pixel, int64_t most)
      : first(pixel),
        planes(taps_inside(g.depth, pixel.z)),
        lines(taps_inside(g.height, pixel.y)),
        columns(taps_inside(g.width, pixel.x)) {
    if (columns.size() < g.width.taps) return;
    const int64_t room = g.width.in - 1 - g.width.source(pixel.x, g.width.taps - 1);
    count = std::min({room / g.width.stride + 1, g.width.out - pixel.x, most});
  }

  int64_t taps() const { return planes.size() * lines.size() * columns.size(); }

  // Calls visit(tap, input pixel) for every `step`-th tap along each line of the first window. Pixels count
  // over the batch.
  template <class Visit>
  void for_each_run(const WindowGeometry& g, int64_t step, Visit visit) const {
    for (int64_t a = planes.begin; a < planes.end; ++a) {
      const int64_t plane = first.n * g.depth.in + g.depth.source(first.z, a);
      for (int64_t b = lines.begin; b < lines.end; ++b) {
        const int64_t line = plane * g.height.in + g.height.source(first.y, b);
        for (int64_t c = columns.begin; c < columns.end; c += step)
          visit((a * g.height.taps + b) * g.width.taps + c, line * g.width.in + g.width.source(first.x, c));
      }
    }
  }

  Pixel first;
  Range planes, lines, columns;  // Of taps.
  int64_t count = 1;
};

// Calls visit(span, how many of the pixels lie before it). They count over the batch.
template <class Visit>
void for_each_span(const WindowGeometry& g, Range pixels, Visit visit) {
  Pixel pixel = g.out_pixel(pixels.begin);
  for (int64_t done = 0; done < pixels.size();) {
    const PixelSpan span(g, pixel, pixels.size() - done);
    visit(span, done);
    done += span.count;
    pixel.x += span.count;
    if (pixel.x == g.width.out) pixel = g.out_pixel(pixels.begin + done);
  }
}

}  // namespace graven::dnn::cpu
