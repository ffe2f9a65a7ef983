#pragma once

#include <cstdint>

#include "dnn/math/host_device.h"

namespace graven::dnn {

// Which of a convolution's three tensors is computed from the other two.
enum class Direction : uint8_t { Forward, BackwardData, BackwardFilter };

// A sliding window along one spatial axis.
struct WindowAxis {
  int64_t in = 1, out = 1, taps = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;

  // The input pixel that a tap of an output pixel reads; it may lie in the padding.
  GRAVEN_HOST_DEVICE int64_t source(int64_t pixel, int64_t tap) const {
    return pixel * stride - pad_begin + tap * dilation;
  }
  GRAVEN_HOST_DEVICE bool inside(int64_t position) const { return position >= 0 && position < in; }

  // How many taps of an output pixel read below `position`.
  GRAVEN_HOST_DEVICE int64_t taps_below(int64_t pixel, int64_t position) const {
    const int64_t distance = position - source(pixel, 0);
    if (distance <= 0) return 0;
    if (distance > (taps - 1) * dilation) return taps;
    return (distance + dilation - 1) / dilation;
  }
};

struct Pixel {
  int64_t n, z, y, x;
};

// The strides of an image or filter in either format. `pixel` steps through the spatial axes taken as one.
struct ImageStrides {
  int64_t sample, channel, pixel;
};

// A convolution or pooling, always with three spatial axes: absent ones come first and have extent 1.
struct WindowGeometry {
  int64_t batch = 1, in_channels = 1, out_channels = 1, groups = 1;
  WindowAxis depth, height, width;
  bool channels_last = false;

  GRAVEN_HOST_DEVICE int64_t in_pixels() const { return depth.in * height.in * width.in; }
  GRAVEN_HOST_DEVICE int64_t out_pixels() const { return depth.out * height.out * width.out; }
  GRAVEN_HOST_DEVICE int64_t taps() const { return depth.taps * height.taps * width.taps; }
  GRAVEN_HOST_DEVICE int64_t group_inputs() const { return in_channels / groups; }
  GRAVEN_HOST_DEVICE int64_t group_outputs() const { return out_channels / groups; }

  GRAVEN_HOST_DEVICE ImageStrides strides(int64_t channels, int64_t pixels) const {
    return channels_last ? ImageStrides{channels * pixels, 1, channels}
                         : ImageStrides{channels * pixels, pixels, 1};
  }
  GRAVEN_HOST_DEVICE ImageStrides in_strides() const { return strides(in_channels, in_pixels()); }
  GRAVEN_HOST_DEVICE ImageStrides out_strides() const { return strides(out_channels, out_pixels()); }
  GRAVEN_HOST_DEVICE ImageStrides filter_strides() const { return strides(group_inputs(), taps()); }

  // `index` counts output pixels over the whole batch.
  GRAVEN_HOST_DEVICE Pixel out_pixel(int64_t index) const {
    const int64_t row = index / width.out;
    const int64_t plane = row / height.out;
    return {plane / depth.out, plane % depth.out, row % height.out, index % width.out};
  }

  // Calls visit(tap, input pixel) for each tap of an output pixel that lies in the image.
  template <class Visit>
  GRAVEN_HOST_DEVICE void for_each_tap(const Pixel& pixel, Visit visit) const {
    for (int64_t a = depth.taps_below(pixel.z, 0); a < depth.taps_below(pixel.z, depth.in); ++a) {
      for (int64_t b = height.taps_below(pixel.y, 0); b < height.taps_below(pixel.y, height.in); ++b) {
        const int64_t row = depth.source(pixel.z, a) * height.in + height.source(pixel.y, b);
        for (int64_t c = width.taps_below(pixel.x, 0); c < width.taps_below(pixel.x, width.in); ++c) {
          visit((a * height.taps + b) * width.taps + c, row * width.in + width.source(pixel.x, c));
        }
      }
    }
  }

  // The taps in the image or its padding. In ceiling mode a window may reach beyond both.
  GRAVEN_HOST_DEVICE int64_t padded_taps(const Pixel& pixel) const {
    return depth.taps_below(pixel.z, depth.in + depth.pad_end) *
           height.taps_below(pixel.y, height.in + height.pad_end) *
           width.taps_below(pixel.x, width.in + width.pad_end);
  }
};

inline bool is_identity(const WindowAxis& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.in == axis.out;
}

// Whether the depth axis can be left out.
inline bool is_planar(const WindowGeometry& g) {
  return is_identity(g.depth) && g.depth.in == 1;
}

}  // namespace graven::dnn
