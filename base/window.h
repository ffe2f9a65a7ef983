#pragma once

#include <span>

#include "base/shape.h"
#include "schema/window.h"

namespace graven {

using schema::Format;
using schema::PadMode;

// The fields that the params of all sliding-window operators share, with their defaults applied.
class Window {
 public:
  template <class P>
  explicit Window(const P& param)
      : pad_mode(param.pad_mode),
        strides_(param.strides),
        dilations_(param.dilations),
        pads_begin_(param.pads_begin),
        pads_end_(param.pads_end) {}

  int64_t stride(size_t axis) const { return strides_.empty() ? 1 : strides_[axis]; }
  int64_t dilation(size_t axis) const { return dilations_.empty() ? 1 : dilations_[axis]; }
  int64_t pad_begin(size_t axis) const { return pads_begin_.empty() ? 0 : pads_begin_[axis]; }
  int64_t pad_end(size_t axis) const { return pads_end_.empty() ? 0 : pads_end_[axis]; }

  // Refuses lists of the wrong length and values out of range.
  void check(size_t spatial_axes) const;

  const PadMode pad_mode;

 private:
  std::span<const int64_t> strides_, dilations_, pads_begin_, pads_end_;
};

// Positions in a tensor of the given rank. They hold for filters too: (OC, C/G, ...) or (OC, ..., C/G).
constexpr size_t channel_axis(Format format, size_t rank) {
  return format == Format::NHWC ? rank - 1 : 1;
}

constexpr size_t first_spatial_axis(Format format) {
  return format == Format::NHWC ? 1 : 2;
}

}  // namespace graven
