#pragma once

#include <cstdint>
#include <span>

#include "dnn/cpu/simd/activation.h"

// Products of operands as they lie, for an A of so few rows that packing B would not be repaid.
namespace graven::dnn::cpu::simd {

// Blocks whose rows are a multiple of this run fastest.
inline constexpr int64_t kUnpackedRows = 12;

// Where some neighbouring terms of a dot product begin, in a row of A and in one of B.
struct RunStart {
  int64_t a, b;
};
inline constexpr RunStart kOneRun[1] = {};

// out = A B, of which no extent is 0 but perhaps k.
template <class T>
struct UnpackedBlock {
  int64_t m, n, k;
  const T* a;
  int64_t a_stride;
  const T* b;
  int64_t b_stride = 0;
  T* out;
  int64_t out_stride;

  // For `combine_rows` alone.
  int64_t a_column_stride = 1;
  const int64_t* b_offsets = nullptr;  // Of each row, in place of a stride.
  const T* row_starts = nullptr;       // Added to each row of the result.
  bool accumulates = false;            // Whether it adds to what `out` holds, in place of those.

  // For `dot_rows` alone. Each has k terms.
  std::span<const RunStart> runs = kOneRun;
};

template <class T>
struct UnpackedKernels {
  // B has k rows of n neighbouring elements.
  void (*combine_rows)(const UnpackedBlock<T>& block);
  // B has n rows of k neighbouring elements.
  void (*dot_rows)(const UnpackedBlock<T>& block);
  // y = activation(y + bias + addend), either of which may be null. Null for integers.
  void (*finish)(T* y, int64_t count, const T* bias, const T* addend, const BasicActivation<T>& activation);
};

// T is float, double, uint32_t or uint64_t. Integers wrap, so those serve for the signed ones too.
template <class T = float>
const UnpackedKernels<T>& unpacked_kernels();

}  // namespace graven::dnn::cpu::simd
