#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// Copies between runs of `bytes` bytes that lie anywhere, at the offsets, and runs that lie side by side.
namespace graven::dnn::cpu {

void gather_runs(const std::byte* from, std::span<const int64_t> offsets, int64_t bytes, std::byte* to);
// In order, so the last of equal offsets wins. The runs of `from` are `stride` bytes apart.
void scatter_runs(const std::byte* from, int64_t stride, std::span<const int64_t> offsets, int64_t bytes,
                  std::byte* to);

}  // namespace graven::dnn::cpu
