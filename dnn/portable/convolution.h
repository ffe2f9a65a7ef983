#pragma once

#include "dnn/math/window_adjoint.h"

// Each item is one element of the output. The geometry is that of the forward convolution.
namespace graven::dnn::portable {

struct ConvolutionBackwardData {
  WindowGeometry g;
  bool flipped;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const ImageIndex x = image_index(g, g.in_channels, g.in_cells(), item);
    const int64_t first = x.channel / g.group_inputs() * g.group_outputs();
    const int64_t channel = x.channel % g.group_inputs();
    const ImageStrides ws = g.filter_strides();
    const ImageStrides ys = g.out_strides();
    typename Io::Real sum = 0;
    for_each_reader(g, x.cell, [&](int64_t tap, int64_t cell) {
      if (flipped) tap = g.taps() - 1 - tap;
      for (int64_t o = first; o < first + g.group_outputs(); ++o)
        sum += io.load(0, offset_of(ws, {o, channel, tap})) * io.load(1, offset_of(ys, {x.sample, o, cell}));
    });
    io.store(0, item, sum);
  }
};

struct ConvolutionBackwardFilter {
  WindowGeometry g;
  bool flipped;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const ImageIndex w = image_index(g, g.group_inputs(), g.taps(), item);
    const int64_t tap = flipped ? g.taps() - 1 - w.cell : w.cell;
    const int64_t channel = w.sample / g.group_outputs() * g.group_inputs() + w.channel;
    typename Io::Real sum = 0;
    for (int64_t index = 0; index < g.batch * g.out_cells(); ++index) {
      const Cell cell = g.out_cell(index);
      const int64_t source = source_of(g, cell, tap);
      if (source < 0) continue;
      sum += io.load(0, offset_of(g.in_strides(), {cell.n, channel, source})) *
             io.load(1, offset_of(g.out_strides(), {cell.n, w.sample, index % g.out_cells()}));
    }
    io.store(0, item, sum);
  }
};

}  // namespace graven::dnn::portable
