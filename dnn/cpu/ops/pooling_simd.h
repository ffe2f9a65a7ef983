#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace graven::dnn::cpu::simd {

// Element i of each line of `to` combines those at i in the lines that start at `from` + each offset. Without
// offsets it is what changes no such result: 0, or the lowest value. All distances are in bytes.
struct LinePooling {
  const std::byte* from;
  std::span<const int64_t> offsets;
  std::byte* to;
  int64_t line_bytes;
  int64_t lines = 1, from_stride = 0, to_stride = 0;
  double scale = 1;  // Of a sum.
};

using PoolLines = void (*)(const LinePooling& lines);

// For the maximum, which passes NaN on, or the sum. Null for a dtype that has no kernel.
PoolLines pool_lines_function(DType dtype, bool takes_maximum);
// Element i of each line of `to` is element 2i of that of `from`. They have 4 bytes, and one more is
// readable.
PoolLines keep_even_function();

}  // namespace graven::dnn::cpu::simd
