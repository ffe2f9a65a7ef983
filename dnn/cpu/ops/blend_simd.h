#pragma once

#include <cstdint>
#include <span>

// Interpolation of every kind: each point of the result blends a few elements of x, by weights of its own.
namespace graven::dnn::cpu::simd {

template <class T>
struct Tap {
  int64_t offset;
  T weight;
};

// `initial`, plus x[offset] * weight for each tap.
template <class T>
struct Point {
  const Tap<T>*begin, *end;
  T initial;
};

// Channel c of a point reads from x + c * x_channel_stride, and goes to
// out[point * out_point_stride + c * out_channel_stride].
template <class T>
struct Blend {
  std::span<const Point<T>> points;
  int64_t channels;
  const T* x;
  int64_t x_channel_stride;
  T* out;
  int64_t out_point_stride, out_channel_stride;
  bool takes_maximum = false;  // Of the terms, in place of their sum.
};

// T is float or double. It works on vectors where both channel strides are 1.
template <class T>
using BlendFunction = void (*)(const Blend<T>& blend);

template <class T>
BlendFunction<T> blend_function();

}  // namespace graven::dnn::cpu::simd
