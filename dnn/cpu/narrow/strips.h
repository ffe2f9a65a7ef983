#pragma once

#include <cstdint>

#include "dnn/cpu/gemm/tiles_simd.h"
#include "dnn/range.h"

// The packed form of a narrow B, and the vector kernels that read it.
namespace graven::dnn::cpu::simd {

enum class WeightFormat : uint8_t { Codes2, Codes4, Codes8, Float16, BFloat16 };

// Codes are packed as words of 32 bits, each with successive codes of one column. One shift and one mask
// leave four neighbours, a byte each.
constexpr int place_in_word(int code, int bits) {
  return code % 4 * 8 + code / 4 * bits;
}

// Kernels take the codes of a block in groups of this many, or half as many if that does not divide it.
inline constexpr int64_t kMostGroupSize = 32;

// B, cut into strips of columns that are as wide as a full panel of the GEMM, and zero-filled at the right.
// In each array the columns of a strip lie side by side, so that a lane keeps to one column and no sum
// crosses lanes.
struct Strips {
  const void* weights;  // 16-bit floats, or words of unsigned codes.
  int64_t strip_bytes;  // Of those.
  int64_t depth;        // K, which for codes is rounded up to whole groups.

  // Of codes, per block.
  const void* scales = nullptr;
  const void* zero_points = nullptr;                              // Without them, 2^(bits - 1).
  bool has_float16_scales = false, has_byte_zero_points = false;  // Otherwise they are float32.
  int64_t blocks = 0, groups_per_block = 0, group_size = 0;
};

inline constexpr int kMostTileRows = 4;
inline constexpr int64_t kMostStripWidth = 64;

// A few rows of A times one strip, or one row times two strips, over all of K.
struct StripTile {
  const void* rows[kMostTileRows];
  int64_t strips[2];
  float* sums;  // A strip's width for each row, or for each strip. Aligned.
};

struct TileKernels {
  using Multiply = void (*)(const Strips& b, const StripTile& tile);

  // Memory serves two streams faster than one, so a single row takes two strips.
  Multiply one_row, two_rows, most_rows;
};

// These compute in float32.
struct FloatStripKernels {
  int64_t strip_width;
  TileKernels tiles;  // Rows have `depth` floats.
  // Writes rows of a strip as a panel of the GEMM. The range holds whole groups.
  void (*widen)(const Strips& b, int64_t strip, Range k, float* panel);
  // Adds a block's bias and addend to the sums of a tile, clamps them and stores them.
  void (*finish)(const float* sums, const GemmBlock& block);
};

FloatStripKernels float_strip_kernels(WeightFormat format);

// A row that is rounded to 8 bits has, for each group, its signed bytes and then this.
struct RoundedGroup {
  float scale;  // NaN if an element is not finite.
  float sum;    // Of the bytes.
};

// These multiply codes by such rows, in integers.
struct IntegerStripKernels {
  TileKernels tiles;
  void (*round)(const float* row, int64_t count, int64_t group_size, void* rounded);
};

// Null if the format has no codes, or the processor no products of bytes.
const IntegerStripKernels* integer_strip_kernels(WeightFormat format);

}  // namespace graven::dnn::cpu::simd
