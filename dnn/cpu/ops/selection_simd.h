#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace graven::dnn::cpu::simd {

// An array of keys has so much room behind its end.
inline constexpr int64_t kKeySlack = 16;

// Keys are integers that ascend in the order wanted of the elements: int64_t for elements of 8 bytes, else
// int32_t. Both zeros get the same key, and so do all NaNs, which count as the largest number.
struct KeyOrder {
  KeyOrder(DType dtype, bool descends);

  int64_t size;          // Of an element.
  int64_t infinity = 0;  // Its bits, if the elements are floats.
  int64_t flip;          // The bits of each key to invert.
};

// The least keys of each column so far, ascending, and the rows that they came from, in the keys' type. Both
// are (places, stride).
struct Ranking {
  void *keys, *rows;
  int64_t places, stride;  // The stride is a multiple of the slack.
};

// For keys of one size.
struct KeyKernels {
  int64_t size;
  // It fills the slack with the largest key, which the next two rely on.
  void (*make)(const void* elements, int64_t count, const KeyOrder& order, void* keys);
  int64_t (*least)(const void* keys, int64_t count);
  // The position of the first key below the bound, or `count`.
  int64_t (*first_below)(const void* keys, int64_t count, int64_t bound);
  // Each key is inserted in its own column of the ranking, behind its equals. `row` counts the calls.
  void (*insert)(const void* keys, int64_t count, int64_t row, const Ranking& ranking);

  int64_t at(const void* keys, int64_t index) const {
    return size == sizeof(int32_t) ? static_cast<const int32_t*>(keys)[index]
                                   : static_cast<const int64_t*>(keys)[index];
  }
};

struct Box {
  float low[2], high[2], area;
};

// Each array has kKeySlack readable floats behind its end.
struct BoxColumns {
  float *low[2], *high[2], *area;
  int64_t count;
};

struct SelectionKernels {
  KeyKernels narrow, wide;
  // Sets a bit for each element that is not zero, in whole words, and gives their number.
  int64_t (*mark_nonzeros)(const void* elements, int64_t count, DType dtype, uint64_t* words);
  // Whether the intersection over union with any of the others exceeds the threshold.
  bool (*overlaps_any)(const Box& box, const BoxColumns& others, float threshold);

  const KeyKernels& keys_for(DType dtype) const { return size_of(dtype) == wide.size ? wide : narrow; }
};

const SelectionKernels& selection_kernels();

}  // namespace graven::dnn::cpu::simd
