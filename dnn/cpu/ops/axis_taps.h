#pragma once

#include "dnn/cpu/ops/blend_simd.h"
#include "dnn/portable/bilinear.h"

namespace graven::dnn::cpu {

// Writes the taps of a position along an axis whose pixels are `stride` apart, at most four. Gives their end.
template <class T>
[[gnu::noinline]] simd::Tap<T>* axis_taps(T at, int64_t extent, int64_t stride,
                                          const schema::GridSampleParam& rule, simd::Tap<T>* taps) {
  const portable::AxisSample<T> sample(at, extent, rule.border, rule.interpolation, rule.align_corners);
  for (int i = 0; i < sample.count; ++i) *taps++ = {sample.pixels[i] * stride, sample.weights[i]};
  return taps;
}

// Writes the four taps of a position whose neighbours all lie in the plane, times a factor. Gives their end.
template <class T>
simd::Tap<T>* bilinear_taps(T y, T x, int64_t row_stride, int64_t column_stride, T factor,
                            simd::Tap<T>* taps) {
  const auto row = static_cast<int64_t>(y);
  const auto column = static_cast<int64_t>(x);
  const T right = x - static_cast<T>(column);
  const T lower = y - static_cast<T>(row);
  int64_t offset = row * row_stride + column * column_stride;
#pragma GCC unroll 2
  for (const T weight : {(1 - lower) * factor, lower * factor}) {
    *taps++ = {offset, weight * (1 - right)};
    *taps++ = {offset + column_stride, weight * right};
    offset += row_stride;
  }
  return taps;
}

// Writes a tap for each pair of one from `rows` and one from `columns`. Gives their end.
template <class T>
simd::Tap<T>* outer_product(std::span<const simd::Tap<T>> rows, std::span<const simd::Tap<T>> columns,
                            simd::Tap<T>* taps) {
  for (const simd::Tap<T> row : rows) {
    for (const simd::Tap<T> column : columns)
      *taps++ = {row.offset + column.offset, row.weight * column.weight};
  }
  return taps;
}

}  // namespace graven::dnn::cpu
