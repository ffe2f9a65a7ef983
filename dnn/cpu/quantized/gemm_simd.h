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
  int32_t* sums;  // Its rows are a panel wide.
};

struct IntegerGemmKernels {
  int64_t lanes, panel_width;
  int64_t
      per_word;  // Four bytes with VNNI. Otherwise two 16-bit values, since pairs of bytes would saturate.
  // `count` bytes, each xored with `flip`, as words.
  void (*load)(const uint8_t* bytes, int64_t count, uint8_t flip, int32_t* words);
  void (*multiply)(const IntegerBlock& block);
};

// Null if VNNI is asked for and the processor has none.
const IntegerGemmKernels* integer_gemm_kernels(bool with_vnni);

}  // namespace graven::dnn::cpu::simd
