#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// to[column * to_stride + row] = from[row * from_stride + column]. T is float or double; it only moves bits,
// so it serves any type of that size.
template <class T>
using TransposeFunction = void (*)(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                                   int64_t columns);

template <class T = float>
TransposeFunction<T> transpose_function();

}  // namespace graven::dnn::cpu::simd
