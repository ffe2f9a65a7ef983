#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// to[column * to_stride + row] = from[row * from_stride + column]. T is uint8_t, uint16_t, float or double;
// it only moves bits, so it serves any type of that size.
template <class T>
using TransposeFunction = void (*)(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                                   int64_t columns);

template <class T = float>
TransposeFunction<T> transpose_function();

// With the same arguments, to[row * to_stride + column] = from[row * from_stride].
template <class T>
TransposeFunction<T> fill_function();

}  // namespace graven::dnn::cpu::simd
