#pragma once

#include <algorithm>

#include "dnn/algorithm.h"
#include "dnn/cpu/thread_pool.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::cpu {

// Faster than a memcpy for each row, if they are short. The strides are in bytes too.
void copy_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride, int64_t rows,
               int64_t bytes);

// As std::fill_n, which the compiler leaves scalar.
template <class T>
void fill_run(T* out, int64_t count, T value) {
  constexpr int64_t kBlock = 8;
  if (count < kBlock) return void(std::fill_n(out, count, value));
  for (int64_t i = 0; i + kBlock < count; i += kBlock) std::fill_n(out + i, kBlock, value);
  std::fill_n(out + count - kBlock, kBlock, value);
}

// out[i - positions.begin] = from[source(i)], a run of the innermost axis at a time.
template <class From, class To>
void gather(const From* from, const Indexer& source, Range positions, To* out) {
  const int last = source.rank - 1;
  const int64_t stride = source.strides[last];
  int64_t index[Indexer::kMaxAxes];
  for (int64_t axis = last, rest = positions.begin; axis >= 0; rest /= source.extents[axis--]) {
    index[axis] = rest % source.extents[axis];
  }
  int64_t line = source(positions.begin) - index[last] * stride;
  for (int64_t left = positions.size(), first = index[last]; left > 0; first = 0) {
    const int64_t count = std::min(left, source.extents[last] - first);
    const From* run = from + line + first * stride;
    if (stride == 1) {
      std::copy_n(run, count, out);
    } else if (stride == 0) {
      fill_run(out, count, static_cast<To>(*run));
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = static_cast<To>(run[i * stride]);
    }
    out += count;
    left -= count;
    for (int axis = last - 1; axis >= 0; --axis) {
      line += source.strides[axis];
      if (++index[axis] < source.extents[axis]) break;
      line -= source.strides[axis] * source.extents[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace graven::dnn::cpu
