#pragma once

#include "dnn/cuda/common/divisor.cuh"
#include "dnn/math/window.h"

namespace graven::dnn::cuda {

// A WindowAxis whose positions are ints.
struct IntAxis {
  int in, stride, dilation, pad_begin, padded_end;
  Divisor out, taps;

  explicit IntAxis(const WindowAxis& axis)
      : in(axis.in),
        stride(axis.stride),
        dilation(axis.dilation),
        pad_begin(axis.pad_begin),
        padded_end(axis.in + axis.pad_end),
        out(axis.out),
        taps(axis.taps) {}

  // Where the window of an output pixel starts, and how far a tap lies from there. Both take this axis's
  // digit off the number.
  __device__ int corner(int& pixel) const { return out.take(pixel) * stride - pad_begin; }
  __device__ int reach(int& tap) const { return taps.take(tap) * dilation; }

  __device__ bool holds(int position) const {
    return static_cast<unsigned>(position) < static_cast<unsigned>(in);
  }
  __device__ int nearest(int position) const { return min(max(position, 0), in - 1); }
};

}  // namespace graven::dnn::cuda
