// A box is copied a plane at a time. The strides decide which two axes make the plane, and how it is copied.
#include "dnn/cpu/loops/box.h"

#include <algorithm>

#include "dnn/cpu/loops/copy_rows.h"
#include "dnn/cpu/simd/transpose.h"

namespace graven::dnn::cpu {
namespace {

struct Axis {
  int64_t extent = 1, from = 0, to = 0;
};

using Axes = std::array<Axis, kBoxRank>;

// The axes that are left have an extent of 1, and come last.
Axes merged(const PerAxis& extents, const PerAxis& from, const PerAxis& to) {
  Axes axes;
  size_t count = 0;
  for (size_t axis = 0; axis < kBoxRank; ++axis) {
    if (extents[axis] == 1) continue;
    Axis& last = axes[count == 0 ? 0 : count - 1];
    if (count > 0 && from[axis] == last.from * last.extent && to[axis] == last.to * last.extent) {
      last.extent *= extents[axis];
    } else {
      axes[count++] = {extents[axis], from[axis], to[axis]};
    }
  }
  return axes;
}

// First the axis that is contiguous in the target, then any other that is in the source.
void choose_plane(Axes& axes) {
  if (const auto written = std::ranges::find(axes, 1, &Axis::to); written != axes.end())
    std::swap(axes[0], *written);
  if (axes[0].from == 0 || axes[0].from == 1) return;
  if (const auto read = std::ranges::find(axes, 1, &Axis::from); read != axes.end())
    std::swap(axes[1], *read);
}

template <class T>
void copy_elements(const T* from, T* to, Axis across, Axis down) {
  constexpr int64_t kShortRow = 8;
  if (across.extent < kShortRow && down.extent > across.extent) std::swap(across, down);
  for (int64_t row = 0; row < down.extent; ++row, from += down.from, to += down.to) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < across.extent; ++i) to[i * across.to] = from[i * across.from];
  }
}

template <class T>
void copy_plane(const T* from, T* to, const Axis& across, const Axis& down) {
  constexpr int64_t kSize = sizeof(T);
  if (across.to == 1 && across.from == 1) {
    copy_rows(reinterpret_cast<const std::byte*>(from), down.from * kSize, reinterpret_cast<std::byte*>(to),
              down.to * kSize, down.extent, across.extent * kSize);
  } else if (across.to == 1 && across.from == 0) {
    simd::fill_function<T>()(from, down.from, to, down.to, down.extent, across.extent);
  } else if (across.to == 1 && down.from == 1) {
    simd::transpose_function<T>()(from, across.from, to, down.to, across.extent, down.extent);
  } else {
    copy_elements(from, to, across, down);
  }
}

template <class T>
void copy_planes(const Axes& axes, const std::byte* from, std::byte* to) {
  const auto& [across, down, inner, outer] = axes;
  for (int64_t i = 0; i < outer.extent; ++i) {
    for (int64_t j = 0; j < inner.extent; ++j) {
      copy_plane(reinterpret_cast<const T*>(from) + (i * outer.from + j * inner.from),
                 reinterpret_cast<T*>(to) + (i * outer.to + j * inner.to), across, down);
    }
  }
}

}  // namespace

void copy_box(const PerAxis& extents, int64_t size, const Strided<const std::byte>& from,
              const Strided<std::byte>& to) {
  Axes axes = merged(extents, from.strides, to.strides);
  choose_plane(axes);
  switch (size) {
    case 1: return copy_planes<uint8_t>(axes, from.data, to.data);
    case 2: return copy_planes<uint16_t>(axes, from.data, to.data);
    case 4: return copy_planes<float>(axes, from.data, to.data);
    default: return copy_planes<double>(axes, from.data, to.data);
  }
}

}  // namespace graven::dnn::cpu
