#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/limits.h"

namespace graven {

using Shape = std::vector<int64_t>;
using Axes = std::vector<int64_t>;

// Refuses negative extents and more than kMaxElements.
int64_t element_count(std::span<const int64_t> shape);

Shape contiguous_strides(const Shape& shape);

// An axis that may count from the end, as one that counts from the front.
int64_t normalize_axis(int64_t axis, size_t rank);

// 0, 1, ..., rank - 1.
Axes all_axes(size_t rank);

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Axes& permutation) {
  std::vector<T> result;
  result.reserve(permutation.size());
  for (int64_t axis : permutation) result.push_back(items[axis]);
  return result;
}

Axes inverse_permutation(const Axes& permutation);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The type and concrete shape of a dense row-major tensor.
struct TensorDesc {
  DType dtype = DType::Float32;
  Shape shape;

  size_t rank() const { return shape.size(); }
  int64_t count() const { return element_count(shape); }
  int64_t bytes() const { return count() * size_of(dtype); }
  bool operator==(const TensorDesc&) const = default;
};

std::string to_string(const TensorDesc& desc);

}  // namespace graven

template <>
struct fmt::formatter<graven::TensorDesc> : graven::ToStringFormatter {};
