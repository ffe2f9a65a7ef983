#pragma once

#include "base/tensor.h"

// Integers of 2, 4 or 8 bits that share bytes, the first in the lowest bits.
namespace graven::importer {

// A byte for each code. `codes` is int8 or uint8, and each of `rows` rows starts at a new byte.
Tensor unpack_codes(Bytes packed, int64_t bits, const TensorDesc& codes, int64_t rows);

// The lines of int8 or uint8 `codes` along an axis, as the uint8 (lines, blocks, bytes of a block) that the
// block-quantised operators take. Signed codes are raised by 2^(bits - 1).
Tensor pack_codes(const Tensor& codes, size_t axis, int64_t bits, int64_t block_size);

}  // namespace graven::importer
