#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace graven::dnn::cpu {

inline constexpr size_t kBoxRank = 4;

// A number for each axis of a box, from the innermost outwards.
using PerAxis = std::array<int64_t, kBoxRank>;

// The elements of a box in memory. Strides count elements, and one of 0 repeats them.
template <class Byte>
struct Strided {
  Byte* data;
  PerAxis strides;
};

// Elements have 1, 2, 4 or 8 bytes.
void copy_box(const PerAxis& extents, int64_t size, const Strided<const std::byte>& from,
              const Strided<std::byte>& to);

// Writes one element `count` times.
void fill(const std::byte* element, int64_t size, std::byte* to, int64_t count);

}  // namespace graven::dnn::cpu
