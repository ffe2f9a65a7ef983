#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// Neighbouring columns of a block-quantised B, a few vectors wide. In each array the columns lie side by
// side, so that a lane keeps to one column and no sum crosses lanes.
struct BlockStrip {
  const uint32_t* words;     // Each holds successive codes of a column, less 2^(bits - 1) and so signed.
  const float* scales;       // Per block.
  const float* zero_points;  // Per block, and less 2^(bits - 1) too.
  int64_t blocks, block_words;
};

struct BlockKernels {
  int64_t strip_width;
  // A row of whole blocks times the strip, of which the first `columns` are stored.
  void (*gemv)(const float* a, const BlockStrip& strip, float* out, int64_t columns);
  // Writes the strip as the GEMM's panels, one after another.
  void (*dequantize)(const BlockStrip& strip, float* panels, int64_t panel_width);
};

BlockKernels block_kernels(int bits, bool has_zero_points);

}  // namespace graven::dnn::cpu::simd
