#pragma once

#include <cstdint>

#include "dnn/cpu/gemm/tiles_simd.h"

// The steps of the sparse micro-kernel (see sparse.h).
namespace graven::dnn::cpu::simd {

inline constexpr int64_t kMostMaskedTerms = 64;

// Some terms of one row of A, with a bit for each that is not zero.
struct [[gnu::may_alias]] MaskedTerms {
  const float* values;
  uint64_t mask;
};

// A part of one run of each row of A.
struct Terms {
  int64_t segment, first, count;
};

// Some terms of all rows, times a few neighbouring panels.
struct SparsePass {
  const MaskedTerms* rows;  // One more than the block has must be readable.
  int64_t terms;
  int64_t column, columns;
  const float* b;       // At the first of the terms.
  const float* b_next;  // Likewise for the next pass, which is fetched meanwhile; or null.
  float* sums;          // Between passes.
  bool is_first, is_last;
};

struct SparseKernels {
  int64_t most_columns;  // Of a pass.
  // Masks the terms that are not zero, and counts them.
  int64_t (*mask_terms)(const GemmBlock& block, Terms terms, MaskedTerms* rows);
  // It clamps; the caller finishes the block.
  void (*multiply)(const GemmBlock& block, const SparsePass& pass);
};

// Null but for AVX2.
const SparseKernels* sparse_kernels();

}  // namespace graven::dnn::cpu::simd
