#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "schema/indexing.h"

// Copies between runs of `bytes` bytes that lie anywhere, at the offsets, and runs that lie side by side.
namespace graven::dnn::cpu {

using Offsets = std::span<const int64_t>;

void gather_runs(const std::byte* from, Offsets offsets, int64_t bytes, std::byte* to);

// In order, so under Replace the last of equal offsets wins. The runs of `from` are `stride` bytes apart.
using ScatterRuns = void (*)(const std::byte* from, int64_t stride, Offsets offsets, int64_t bytes,
                             std::byte* to);

// Null for a reduction in a dtype that the CPU does not compute in.
ScatterRuns scatter_function(schema::ScatterMode mode, DType dtype);

}  // namespace graven::dnn::cpu
