#pragma once

#include "dnn/cpu/loops/primitives.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::cpu {

// Reduces a dense array along one axis after another.
class Folder {
 public:
  // Each buffer is as large as the array. `reduce_rows` may be null.
  Folder(const Primitive& combine, RowReduction reduce_rows, int64_t size, std::byte* buffer,
         std::byte* spare)
      : combine_(combine), reduce_rows_(reduce_rows), size_(size), buffers_{buffer, spare} {}

  // The terms may be the last result.
  const std::byte* fold(const std::byte* terms, const AxisSplit& split);

 private:
  void halve(const std::byte* terms, int64_t rows, int64_t columns, std::byte* out) const;

  const Primitive& combine_;
  RowReduction reduce_rows_;
  int64_t size_;
  std::byte* buffers_[2];
};

}  // namespace graven::dnn::cpu
