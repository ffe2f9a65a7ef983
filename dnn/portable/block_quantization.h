#pragma once

#include "base/type_list.h"
#include "dnn/math/block_geometry.h"

// The definitions of the block-quantised operators. Each item is one element of the output.
namespace graven::dnn::portable {

// The weights of one block.
template <class Io>
struct QuantizedBlock {
  using Real = typename Io::Real;

  GRAVEN_HOST_DEVICE QuantizedBlock(const Io& io, const BlockGeometry& matrix, int64_t its_row, int64_t block)
      : w(matrix),
        codes(static_cast<const uint8_t*>(io.inputs[kCodesInput].data)),
        row(its_row),
        scale(io.load(kScalesInput, row * w.blocks + block)),
        zero_point(w.has_zero_points ? io.load(kZeroPointsInput, row * w.blocks + block)
                                     : static_cast<Real>(w.default_zero_point())) {}

  GRAVEN_HOST_DEVICE Real weight(int64_t column) const {
    return (static_cast<Real>(w.code(codes, row, column)) - zero_point) * scale;
  }

  const BlockGeometry& w;
  const uint8_t* codes;
  int64_t row;
  Real scale, zero_point;
};

// A row of x times one of w.
template <class Io>
GRAVEN_HOST_DEVICE typename Io::Real dot_with_blocks(const Io& io, int64_t x_row, const BlockGeometry& w,
                                                     int64_t w_row) {
  typename Io::Real sum = 0;
  for (int64_t index = 0, column = 0; index < w.blocks; ++index) {
    const QuantizedBlock<Io> block(io, w, w_row, index);
    for (const int64_t end = column + w.block_size; column < end && column < w.columns; ++column)
      sum += io.load(0, x_row * w.columns + column) * block.weight(column);
  }
  return sum;
}

struct BlockQuantizedMatMul {
  BlockGeometry w;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    io.store(0, item, dot_with_blocks(io, item / w.rows, w, item % w.rows));
  }
};

struct BlockQuantizedGroupedMatMul {
  BlockGeometry w;
  int64_t selections, n;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t group = io.integer(kZeroPointsInput + (w.has_zero_points ? 1 : 0), item / n);
    if (!io.check(group, w.rows / n)) return;
    io.store(0, item, dot_with_blocks(io, item / n / selections, w, group * n + item % n));
  }
};

struct BlockQuantizedGather {
  BlockGeometry w;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    int64_t row = io.integer(0, item / w.columns);
    if (!io.resolve(row, w.rows)) return;
    const int64_t column = item % w.columns;
    io.store(0, item, QuantizedBlock<Io>(io, w, row, column / w.block_size).weight(column));
  }
};

using BlockQuantizationFunctors =
    TypeList<BlockQuantizedMatMul, BlockQuantizedGroupedMatMul, BlockQuantizedGather>;

}  // namespace graven::dnn::portable
