#pragma once

#include <cstdint>

#include "dnn/math/host_device.h"

namespace graven::dnn {

// A sliding window along one spatial axis.
struct WindowAxis {
  int64_t in = 1, out = 1, taps = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;

  // The input cell that a tap of an output cell reads; it may lie in the padding.
  GRAVEN_HOST_DEVICE int64_t source(int64_t cell, int64_t tap) const {
    return cell * stride - pad_begin + tap * dilation;
  }
  GRAVEN_HOST_DEVICE bool inside(int64_t position) const { return position >= 0 && position < in; }

  // How many taps of an output cell read below `position`.
  GRAVEN_HOST_DEVICE int64_t taps_below(int64_t cell, int64_t position) const {
    const int64_t distance = position - source(cell, 0);
    if (distance <= 0) return 0;
    if (distance > (taps - 1) * dilation) return taps;
    return (distance + dilation - 1) / dilation;
  }
};

struct Cell {
  int64_t n, z, y, x;
};

// The strides of an image or filter in either format. `cell` steps through the spatial axes taken as one.
struct ImageStrides {
  int64_t sample, channel, cell;
};

// A convolution or pooling, always with three spatial axes: absent ones come first and have extent 1.
struct WindowGeometry {
  int64_t batch = 1, in_channels = 1, out_channels = 1, groups = 1;
  WindowAxis depth, height, width;
  bool channels_last = false;

  GRAVEN_HOST_DEVICE int64_t in_cells() const { return depth.in * height.in * width.in; }
  GRAVEN_HOST_DEVICE int64_t out_cells() const { return depth.out * height.out * width.out; }
  GRAVEN_HOST_DEVICE int64_t taps() const { return depth.taps * height.taps * width.taps; }
  GRAVEN_HOST_DEVICE int64_t group_inputs() const { return in_channels / groups; }
  GRAVEN_HOST_DEVICE int64_t group_outputs() const { return out_channels / groups; }

  GRAVEN_HOST_DEVICE ImageStrides strides(int64_t channels, int64_t cells) const {
    return channels_last ? ImageStrides{channels * cells, 1, channels}
                         : ImageStrides{channels * cells, cells, 1};
  }
  GRAVEN_HOST_DEVICE ImageStrides in_strides() const { return strides(in_channels, in_cells()); }
  GRAVEN_HOST_DEVICE ImageStrides out_strides() const { return strides(out_channels, out_cells()); }
  GRAVEN_HOST_DEVICE ImageStrides filter_strides() const { return strides(group_inputs(), taps()); }

  // `index` counts output cells over the whole batch.
  GRAVEN_HOST_DEVICE Cell out_cell(int64_t index) const {
    const int64_t row = index / width.out;
    const int64_t plane = row / height.out;
    return {plane / depth.out, plane % depth.out, row % height.out, index % width.out};
  }

  // Calls visit(tap, input cell) for each tap of an output cell that lies in the image.
  template <class Visit>
  GRAVEN_HOST_DEVICE void for_each_tap(const Cell& cell, Visit visit) const {
    for (int64_t a = depth.taps_below(cell.z, 0); a < depth.taps_below(cell.z, depth.in); ++a) {
      for (int64_t b = height.taps_below(cell.y, 0); b < height.taps_below(cell.y, height.in); ++b) {
        const int64_t row = depth.source(cell.z, a) * height.in + height.source(cell.y, b);
        for (int64_t c = width.taps_below(cell.x, 0); c < width.taps_below(cell.x, width.in); ++c) {
          visit((a * height.taps + b) * width.taps + c, row * width.in + width.source(cell.x, c));
        }
      }
    }
  }

  // The taps in the image or its padding. In ceiling mode a window may reach beyond both.
  GRAVEN_HOST_DEVICE int64_t padded_taps(const Cell& cell) const {
    return depth.taps_below(cell.z, depth.in + depth.pad_end) *
           height.taps_below(cell.y, height.in + height.pad_end) *
           width.taps_below(cell.x, width.in + width.pad_end);
  }
};

}  // namespace graven::dnn
