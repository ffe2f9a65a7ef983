#pragma once

#include "base/dtype.h"

namespace graven::dnn::cpu::simd {

// Lines that start at neighbouring elements.
struct ScanLines {
  static constexpr int64_t kMost = 2048;

  int64_t count, length;
  int64_t stride;                   // From one element of a line to the next.
  int64_t matrices, matrix_stride;  // Each has such lines.
};

// Each result includes its own element.
using ScanFunction = void (*)(const void* x, void* y, const ScanLines& lines);

// Null for the types of under four bytes, and the rare ones.
ScanFunction scan_function(DType dtype, bool is_product);

}  // namespace graven::dnn::cpu::simd
