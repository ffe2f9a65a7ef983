#pragma once

#include "opr/block_quantization.h"
#include "test/support/fixture.h"

namespace graven::test {

struct BlockCase {
  int64_t rows, columns;
  schema::BlockQuantizedParam format;
  std::optional<DType> zero_points;
  bool is_fed = false;
  std::optional<DType> scales;
};

// A matrix of random codes.
inline opr::BlockQuantizedMatrix block_quantized(Fixture& f, const BlockCase& c) {
  const int64_t blocks = ceil_div(c.columns, c.format.block_size);
  const double levels = 1 << c.format.bits;
  const auto operand = [&](const TensorDesc& desc, double low, double high) {
    const Tensor value = f.random(desc, low, high);
    return c.is_fed ? f.input_of(value) : f.constant(value);
  };
  return {c.format,
          operand({DType::UInt8, {c.rows, blocks, c.format.block_size * c.format.bits / 8}}, 0, 256),
          operand({c.scales.value_or(f.dtype), {c.rows, blocks}}, -1 / levels, 1 / levels),
          c.zero_points ? operand({*c.zero_points, {c.rows, blocks}}, 0, levels) : Var()};
}

}  // namespace graven::test
