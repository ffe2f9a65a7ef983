#pragma once

#include <cstdint>

#include "dnn/cpu/gemm/tiles_simd.h"

namespace graven::dnn::cpu::simd {

// A block must have this many rows.
inline constexpr int64_t kLeastStemRows = 14;

// A GEMM whose A has element (row, k) at a[offsets[k] + row * stride]. The addend must not be
// `out`.
using StemFunction = void (*)(const GemmBlock& block, const int64_t* offsets);

// Null if this stride has no kernel.
StemFunction stem_function(int64_t stride);

}  // namespace graven::dnn::cpu::simd
