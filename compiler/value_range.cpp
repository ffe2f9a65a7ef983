#include "compiler/value_range.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace graven::compiler {
namespace {

constexpr uint32_t kBinsPerSign = 1 << 15;
// The scale of a sum is the product of two, and must not vanish.
constexpr float kLeastScale = 1e-15F;

}  // namespace

ValueRange::ValueRange(double percentile)
    : tail_(1 - percentile / 100), counts_(tail_ > 0 ? 2 * kBinsPerSign : 0) {}

void ValueRange::add(std::span<const float> values) {
  float above = largest_[0];
  float below = largest_[1];
  bool is_finite = is_finite_;
  for (const float value : values) {
    above = std::max(above, value);
    below = std::max(below, -value);
    is_finite &= std::isfinite(value);
  }
  largest_[0] = above;
  largest_[1] = below;
  is_finite_ = is_finite;
  total_ += values.size();
  if (counts_.empty()) return;
  for (const float value : values) ++counts_[std::bit_cast<uint32_t>(value) >> 16];
}

float ValueRange::extent(bool below_zero) const {
  const float largest = largest_[below_zero ? 1 : 0];
  if (counts_.empty()) return largest;
  uint64_t beyond = 0;
  for (uint32_t bin = kBinsPerSign - 1; bin > 0; --bin) {
    beyond += counts_[(below_zero ? kBinsPerSign : 0) + bin];
    if (static_cast<double>(beyond) > tail_ * static_cast<double>(total_))
      return std::min(largest, std::bit_cast<float>((bin + 1) << 16));
  }
  return 0;
}

std::optional<schema::Quantization> ValueRange::quantization() const {
  double below = extent(true);
  double width = below + extent(false);
  // Where nearly all values are zero, the few others are all that matters.
  if (width == 0) {
    below = largest_[1];
    width = below + largest_[0];
  }
  const auto scale = static_cast<float>(width / 255);
  if (!is_finite_ || scale < kLeastScale) return std::nullopt;
  return schema::Quantization(scale, static_cast<int32_t>(std::lrint(below / scale)) - 128);
}

}  // namespace graven::compiler
