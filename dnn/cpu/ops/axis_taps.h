#pragma once

#include "dnn/cpu/ops/blend_simd.h"
#include "dnn/portable/bilinear.h"

namespace graven::dnn::cpu {

// Writes the taps of a position along an axis whose pixels are `stride` apart, at most four. Gives their end.
template <class T>
[[gnu::noinline]] simd::Tap<T>* any_axis_taps(T at, int64_t extent, int64_t stride,
                                              const schema::GridSampleParam& rule, simd::Tap<T>* taps) {
  const portable::AxisSample<T> sample(at, extent, rule.border, rule.interpolation, rule.align_corners);
  for (int i = 0; i < sample.count; ++i) *taps++ = {sample.pixels[i] * stride, sample.weights[i]};
  return taps;
}

// The same, but quick for the usual position.
template <class T>
simd::Tap<T>* axis_taps(T at, int64_t extent, int64_t stride, const schema::GridSampleParam& rule,
                        simd::Tap<T>* taps) {
  if (rule.interpolation == schema::Interpolation::Linear && at >= 0 && at < static_cast<T>(extent - 1)) {
    const auto pixel = static_cast<int64_t>(at);
    const T fraction = at - static_cast<T>(pixel);
    taps[0] = {pixel * stride, 1 - fraction};
    taps[1] = {(pixel + 1) * stride, fraction};
    return taps + 2;
  }
  return any_axis_taps(at, extent, stride, rule, taps);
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
