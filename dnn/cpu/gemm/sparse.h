#pragma once

#include "dnn/cpu/gemm/micro_kernel.h"
#include "dnn/cpu/gemm/sparse_simd.h"

// The micro-kernel that skips the zeros of A, which after a ReLU are half its terms or more. It takes one row
// at a time across several panels of B. Each multiply-add then needs a load, so a block with few zeros is
// left to the tiles.
namespace graven::dnn::cpu {

bool has_sparse_gemm();
// See CpuProfile::sparse_gemm_time.
double time_sparse_against_tiles();

int64_t sparse_scratch_size(const GemmShape& block);
int64_t sparse_memo_size(const GemmShape& block);
void multiply_sparse(const simd::GemmBlock& block);

}  // namespace graven::dnn::cpu
