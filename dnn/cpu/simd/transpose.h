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

// With the same arguments, to[row * to_stride + column] = from[row * from_stride + 2 * column].
template <class T>
TransposeFunction<T> every_other_function();

inline constexpr int64_t kShuffledBytes = 16;

// `count` times, to[i] = from[table[i]] for a whole kShuffledBytes, and then both move on by their steps.
void shuffle_bytes(const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step, int64_t count,
                   const uint8_t* table);

}  // namespace graven::dnn::cpu::simd
