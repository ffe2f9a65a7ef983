#pragma once

#include <cstdint>

#include "dnn/math/host_device.h"

namespace graven::dnn {

// Maps a row-major position in one shape to an offset in a strided tensor. Broadcasts, transposes and slices
// are all of this form. Axes that walk memory as one are merged, so the rank is small, and at least 1.
struct Indexer {
  static constexpr int kMaxAxes = 12;

  int rank = 0;
  int64_t extents[kMaxAxes] = {};
  int64_t strides[kMaxAxes] = {};
  int64_t start = 0;

  GRAVEN_HOST_DEVICE int64_t operator()(int64_t position) const {
    int64_t offset = start;
    for (int axis = rank - 1; axis > 0; --axis) {
      offset += position % extents[axis] * strides[axis];
      position /= extents[axis];
    }
    return offset + position * strides[0];
  }

  GRAVEN_HOST_DEVICE int64_t count() const {
    int64_t result = 1;
    for (int axis = 0; axis < rank; ++axis) result *= extents[axis];
    return result;
  }

  GRAVEN_HOST_DEVICE bool is_contiguous() const { return rank == 1 && (strides[0] == 1 || extents[0] == 1); }
  GRAVEN_HOST_DEVICE bool is_scalar() const { return rank == 1 && (strides[0] == 0 || extents[0] == 1); }
};

// A tensor seen as (outer, extent, inner) around one axis.
struct AxisSplit {
  int64_t outer, extent, inner;

  // The lines along the axis, and where each starts. Its elements are `inner` apart.
  GRAVEN_HOST_DEVICE int64_t lines() const { return outer * inner; }
  GRAVEN_HOST_DEVICE int64_t line_start(int64_t line) const {
    return line / inner * extent * inner + line % inner;
  }
};

}  // namespace graven::dnn
