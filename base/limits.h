#pragma once

#include <cstddef>
#include <cstdint>

// What a model may not exceed. docs/safety.md explains each.
namespace graven {

inline constexpr size_t kMaxRank = 12;
// Bounds extents and element counts, so that size arithmetic stays far from overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 40;
// Of an arena, a workspace, or all that a model allocates.
inline constexpr int64_t kMaxBytes = int64_t{1} << 44;
// Of a stride, a dilation or a padding.
inline constexpr int64_t kMaxWindowStep = 1 << 20;

inline constexpr size_t kMaxNodes = 2'000'000;
inline constexpr size_t kMaxSymbols = 4096;
// Of control flow, and of ONNX functions.
inline constexpr size_t kMaxNesting = 64;

}  // namespace graven
