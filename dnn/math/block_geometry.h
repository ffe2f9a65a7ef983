#pragma once

#include <cstdint>

#include "dnn/math/host_device.h"

namespace graven::dnn {

// The inputs of BlockQuantizedMatMul and BlockQuantizedGather that hold the matrix.
inline constexpr int kCodesInput = 1, kScalesInput = 2, kZeroPointsInput = 3;

// A block-quantised matrix.
struct BlockGeometry {
  int64_t rows, columns, block_size;
  int64_t blocks;  // Of a row.
  int bits;
  bool has_zero_points;

  GRAVEN_HOST_DEVICE int64_t padded_columns() const { return blocks * block_size; }
  GRAVEN_HOST_DEVICE int64_t row_bytes() const { return padded_columns() * bits / 8; }
  GRAVEN_HOST_DEVICE int default_zero_point() const { return 1 << (bits - 1); }
  GRAVEN_HOST_DEVICE int code(const uint8_t* codes, int64_t row, int64_t column) const {
    const int64_t bit = column * bits;
    return (codes[row * row_bytes() + (bit >> 3)] >> (bit & 7)) & ((1 << bits) - 1);
  }
};

}  // namespace graven::dnn
