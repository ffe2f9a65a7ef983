#pragma once

#include <cstdint>

namespace graven::dnn {

// In elements, from one row to the next of a kernel's input 0 and of its output 0. A row is the last axis.
struct RowStrides {
  // What the planner keeps to: rows start at multiples of so many bytes, within a tensor of limited size.
  static constexpr int64_t kAlignment = 16, kMostElements = 1 << 29;

  int64_t input = 0, output = 0;  // 0 for a dense tensor.

  constexpr RowStrides or_dense(int64_t input_row, int64_t output_row) const {
    return {input != 0 ? input : input_row, output != 0 ? output : output_row};
  }
};

}  // namespace graven::dnn
