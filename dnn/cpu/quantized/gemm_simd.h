#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// The exact int32 products of rows with one panel of signed weights. Both are held in 32-bit words,
// each with a few neighbours along K.
struct IntegerBlock {
  const int32_t* a;  // Dense rows.
  int64_t rows, words;
  const int32_t* panel;  // panel[word * panel_width + column]
  const int32_t* next;   // The panel that is needed after this one; it is fetched meanwhile.
  int64_t columns;
  int32_t* sums;                  // Its rows are a panel wide.
  const uint8_t* runs = nullptr;  // As `find_runs` leaves them.
};

// Likewise of one row with two whole panels, since memory serves two streams faster than one.
struct IntegerRow {
  const int32_t* a;
  int64_t words;
  const int32_t* panels[2];
  int32_t* sums;  // Of one panel after the other.
};

// Some columns of a row-major matrix.
struct WeightColumns {
  const int8_t* first;
  int64_t rows, row_stride, columns;
};

enum class IntegerMethod : uint8_t {
  Widened,    // Words of two 16-bit values.
  Vnni,       // Words of four bytes.
  ShortSums,  // Words of four bytes, on AVX2. See short_sums-inl.h.
};

// Bytes times weights add up in 16 bits, if neither the positive weights nor the negative ones exceed this.
inline constexpr int kMostShortWeight = INT16_MAX / UINT8_MAX;

struct IntegerGemmKernels {
  int64_t lanes, panel_width;
  int64_t per_word;
  // `count` bytes, each xored with `flip`, as words.
  void (*load)(const uint8_t* bytes, int64_t count, uint8_t flip, int32_t* words);
  // Up to a panel's width of columns, into a panel of zeros.
  void (*pack)(const WeightColumns& w, int32_t* panel, int32_t* column_sums);
  void (*multiply)(const IntegerBlock& block);
  void (*multiply_row)(const IntegerRow& row);
  // Writes a byte for each word of a packed panel, and one more. Null if `multiply` needs none.
  void (*find_runs)(const int32_t* panel, int64_t words, uint8_t* runs) = nullptr;
};

// Null if the processor lacks the method's instructions.
const IntegerGemmKernels* integer_gemm_kernels(IntegerMethod method);

// It stands for each byte xored with `flip`, less the zero point.
struct ByteRow {
  const uint8_t* bytes;
  uint8_t flip, zero_point;
};

// sums += x w, for any number of columns. The sums have room for a whole number of vectors.
using AddRowFunction = void (*)(const ByteRow& x, const WeightColumns& w, int32_t* sums);
AddRowFunction add_row_function();

}  // namespace graven::dnn::cpu::simd
