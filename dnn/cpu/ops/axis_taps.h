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

// Likewise for any position, in a plane with zeros around it. It has room for four taps, and does not branch
// on which of them count, since near a border that is hard to predict.
template <class T>
simd::Tap<T>* bilinear_taps_within(int64_t height, int64_t width, T y, T x, int64_t row_stride,
                                   int64_t column_stride, T factor, simd::Tap<T>* taps) {
  // A NaN becomes the lower limit.
  const auto split = [](T at, int64_t extent) {
    at = std::min(std::max(T{-2}, at), static_cast<T>(2 * extent));
    const auto whole = static_cast<int64_t>(at);
    const int64_t pixel = whole - (at < static_cast<T>(whole) ? 1 : 0);
    return std::pair(pixel, at - static_cast<T>(pixel));
  };
  const auto count_within = [](int64_t pixel, int64_t extent) {
    return static_cast<int64_t>(static_cast<uint64_t>(pixel) < static_cast<uint64_t>(extent));
  };
  const auto [row, lower] = split(y, height);
  const auto [column, right] = split(x, width);
#pragma GCC unroll 4
  for (int corner = 0; corner < 4; ++corner) {
    const int down = corner / 2, across = corner % 2;
    *taps = {(row + down) * row_stride + (column + across) * column_stride,
             (down == 1 ? lower : 1 - lower) * factor * (across == 1 ? right : 1 - right)};
    taps += count_within(row + down, height) & count_within(column + across, width);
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
