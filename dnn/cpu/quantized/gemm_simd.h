#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// The method of short sums cuts K into chunks of this many words.
inline constexpr int64_t kChunkWords = 8;

// What limits the products in a chunk, for some neighbouring rows or all columns of a panel.
struct ChunkBounds {
  int32_t squares;      // The largest sum of squares over the first, or the second, pairs of the words.
  uint16_t largest;     // Of the bytes, or of the sums of a pair of weights, by size.
  uint8_t heavy_words;  // A bit for each word in which such a sum exceeds kMostShortWeight.
};

// What short sums need to know of a panel, and where each part of that starts, counted in words. It lies
// apart from the panels, so that a single row reads those as one stream.
struct PanelNotes {
  static constexpr int64_t kBoundsWords = sizeof(ChunkBounds) / sizeof(int32_t);

  constexpr PanelNotes(int64_t words, int64_t width)
      : chunks((words + kChunkWords - 1) / kChunkWords),
        bounds((chunks + 1) * width),
        end(bounds + (chunks * kBoundsWords + width - 1) / width * width) {}

  int64_t chunks;
  // Before the bounds lie the sums of the pairs of weights up to each chunk, in 16 bits, laid out as a word
  // is.
  int64_t bounds, end;
};

// The exact int32 products of rows with one panel of signed weights. Both are held in 32-bit words,
// each with a few neighbours along K.
struct IntegerBlock {
  const int32_t* a;  // Dense rows.
  int64_t rows, words;
  const int32_t* panel;  // panel[word * panel_width + column]. The sums of its columns follow it.
  const int32_t* next;   // The panel that is needed after this one; it is fetched meanwhile.
  int64_t columns;
  int32_t* sums;  // Its rows are a panel wide.
  // As the surveys give them.
  const int32_t* notes = nullptr;
  const ChunkBounds* row_bounds = nullptr;
  uint8_t centre = 0;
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

// No bytes can saturate a pair of weights whose sum is at most this large.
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
  // These two are null if `multiply` needs neither. The first writes the PanelNotes of a packed panel. The
  // second writes the bounds of the rows' chunks, and gives the byte from which they count distances.
  void (*survey_panel)(const int32_t* panel, int64_t words, int32_t* notes) = nullptr;
  uint8_t (*survey_rows)(const int32_t* a, int64_t rows, int64_t words, ChunkBounds* bounds) = nullptr;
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
