#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// offsets[i] = start + i * step + indices[i] * stride, where an index may count from the end of the extent.
struct IndexLine {
  const void* indices;
  int64_t count;
  int64_t start, step;
  uint32_t extent, stride;
  int64_t* offsets;
};

// Does whole vectors, and says how many offsets that were: 0 if one of their indices is out of range.
using FindOffsets = int64_t (*)(const IndexLine& line);

// For indices in int64, or else in int32.
FindOffsets find_offsets_function(bool are_wide);

}  // namespace graven::dnn::cpu::simd
