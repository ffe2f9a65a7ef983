#pragma once

#include <optional>

#include "base/tensor.h"
#include "schema/block_quantization.h"

// Rounds a matrix of float32 to fewer bits, without samples. Each function gives nothing if its format cannot
// hold the values.
namespace graven::compiler {

struct RoundedMatrix {
  Tensor values;               // The codes, or the matrix in float16.
  Tensor scales, zero_points;  // As opr/block_quantization.h describes them. Either may be empty.
  double error;                // Relative L2.
};

// Scales are float16 where that loses nothing, and otherwise of `dtype`. Codes of 8 bits lie around zero. For
// those of 4, the scale and the zero point of each block are searched for.
std::optional<RoundedMatrix> round_to_blocks(const Tensor& matrix, const schema::BlockQuantizedParam& format,
                                             DType dtype);

std::optional<RoundedMatrix> round_to_float16(const Tensor& matrix);

}  // namespace graven::compiler
