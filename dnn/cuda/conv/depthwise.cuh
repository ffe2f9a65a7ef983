#pragma once

#include "dnn/cuda/conv/depthwise.h"

namespace graven::dnn::cuda {

// A geometry in ints.
struct Images {
  int channels, in_height, in_width, out_height, out_width, pad_top, pad_left;
  int in_stride, out_stride;  // Of a pixel.

  explicit Images(const Convolution& c) : Images(c.geometry, c.pixel_strides) {}
  Images(const WindowGeometry& g, const RowStrides& strides)
      : channels(g.groups),
        in_height(g.height.in),
        in_width(g.width.in),
        out_height(g.height.out),
        out_width(g.width.out),
        pad_top(g.height.pad_begin),
        pad_left(g.width.pad_begin),
        in_stride(strides.input),
        out_stride(strides.output) {}

  __device__ int64_t input_at(int sample, int row, int column, int channel) const {
    return ((int64_t{sample} * in_height + row) * in_width + column) * in_stride + channel;
  }
  __device__ int64_t output_at(int sample, int row, int column, int channel) const {
    return ((int64_t{sample} * out_height + row) * out_width + column) * out_stride + channel;
  }
};

// Calls action<taps, stride>() for a common window.
template <class Action>
void with_window(const WindowGeometry& g, Action action) {
  const auto with_stride = [&]<int kTaps>() {
    g.width.stride == 1 ? action.template operator()<kTaps, 1>() : action.template operator()<kTaps, 2>();
  };
  switch (g.width.taps) {
    case 3: return with_stride.template operator()<3>();
    case 5: return with_stride.template operator()<5>();
    default: return with_stride.template operator()<7>();
  }
}

// pointer + count * stride in one instruction, where the compiler would spend six on widening and scaling.
template <class T>
__device__ __forceinline__ T* advanced(T* pointer, int count, int stride) {
  if (count > 0)
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(stride * int{sizeof(T)}), "r"(count));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

}  // namespace graven::dnn::cuda
