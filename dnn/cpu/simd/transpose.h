#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// to[column * to_stride + row] = from[row * from_stride + column]. It only moves bits, so it serves any
// 4-byte type.
using TransposeFunction = void (*)(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                                   int64_t rows, int64_t columns);

TransposeFunction transpose_function();

}  // namespace graven::dnn::cpu::simd
