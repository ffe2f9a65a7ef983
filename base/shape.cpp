#include "base/shape.h"

#include <algorithm>
#include <numeric>

namespace graven {

int64_t element_count(std::span<const int64_t> shape) {
  // Zero extents are left out of the bound, so that the strides of an empty tensor cannot overflow either.
  int64_t count = 1;
  bool empty = false;
  for (int64_t extent : shape) {
    if (extent < 0) fail("shape [{}] has a negative extent", join(shape));
    empty |= extent == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) || count > kMaxElements) {
      fail("shape [{}] exceeds the limit of {} elements", join(shape), kMaxElements);
    }
  }
  return empty ? 0 : count;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

int64_t normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  require(axis >= -count && axis < count, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

Axes all_axes(size_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes inverse_permutation(const Axes& permutation) {
  Axes inverse(permutation.size());
  for (size_t axis = 0; axis < permutation.size(); ++axis)
    inverse[permutation[axis]] = static_cast<int64_t>(axis);
  return inverse;
}

std::string to_string(const TensorDesc& desc) {
  return fmt::format("{}[{}]", desc.dtype, join(desc.shape));
}

}  // namespace graven
