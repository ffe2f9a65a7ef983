#pragma once

#include "dnn/cpu/gemm/tiles_simd.h"

namespace graven::dnn::cpu::simd {

using GemvFunction = void (*)(const GemmBlock& block);

// Takes two rows of A at a time across as many panels of B as the registers hold.
GemvFunction gemv_function();

}  // namespace graven::dnn::cpu::simd
