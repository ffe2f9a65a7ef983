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

// to[i] = table[indices[i]], which needs no offsets. It stops before an index that is negative or beyond the
// table, and gives how many it has done.
using LookUp = int64_t (*)(const std::byte* table, int64_t extent, const void* indices, int64_t count,
                           std::byte* to);

// For indices in int64, or else in int32. Null unless the runs are as large as some element.
LookUp look_up_function(int64_t bytes, bool are_wide);

// In order, so under Replace the last of equal offsets wins. The runs of `from` are `stride` bytes apart.
using ScatterRuns = void (*)(const std::byte* from, int64_t stride, Offsets offsets, int64_t bytes,
                             std::byte* to);

// Null for a reduction in a dtype that the CPU does not compute in.
ScatterRuns scatter_function(schema::ScatterMode mode, DType dtype);

}  // namespace graven::dnn::cpu
