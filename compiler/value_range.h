#pragma once

#include <optional>
#include <span>
#include <vector>

#include "schema/quantization.h"

namespace graven::compiler {

// What a tensor has held over all samples, gathered in one pass.
class ValueRange {
 public:
  // At each end, the share 100 - `percentile` of the values is left to saturate.
  explicit ValueRange(double percentile);

  void add(std::span<const float> values);
  bool is_finite() const { return is_finite_; }
  // The int8 quantisation that spans the range and zero. Empty if there is nothing but zero.
  std::optional<schema::Quantization> quantization() const;

 private:
  float extent(bool below_zero) const;

  double tail_;
  float largest_[2] = {};  // Above zero, and in magnitude below it.
  bool is_finite_ = true;
  uint64_t total_ = 0;
  // By the first 16 bits of the float, so a bin is under 1% wide, whatever the range turns out to be.
  std::vector<uint64_t> counts_;
};

}  // namespace graven::compiler
