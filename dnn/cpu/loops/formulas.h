#pragma once

#include <array>
#include <optional>

#include "base/dtype.h"
#include "base/elemwise_modes.h"

// The commonest arithmetic of a fused loop. Unlike a primitive, a formula reads its operands where they lie,
// and may do the work of up to three instructions in one pass.
namespace graven::dnn::cpu {

// `mode` of its operands, the first two of which may themselves be a mode of two operands. Each result is
// rounded.
struct Formula {
  static constexpr size_t kMostOperands = 4;

  ElemwiseMode mode;
  std::optional<ElemwiseMode> first, second;

  bool operator==(const Formula&) const = default;
};

// Strides are in bytes. `out` may be an operand that is laid out as it is.
struct FormulaRows {
  struct Operand {
    const std::byte* data;
    int64_t stride;
    bool is_uniform;  // One element stands for its whole row.
  };

  std::array<Operand, Formula::kMostOperands> operands;
  std::byte* out;
  int64_t out_stride, rows, length;
};

using FormulaFunction = void (*)(const FormulaRows& rows);

namespace simd {

// Null if there is none.
FormulaFunction formula_function(const Formula& formula, DType dtype);
// From float32 to bytes or back. The other operands are the scale, and the zero point as an int32.
FormulaFunction quantization(DType from, DType to);

}  // namespace simd
}  // namespace graven::dnn::cpu
