#pragma once

#include "dnn/cpu/gemm/epilogue.h"
#include "dnn/cpu/narrow/strips.h"

// BlockQuantizedMatMul and NarrowMatMul.
namespace graven::dnn::cpu {

enum class NarrowMethod : uint8_t {
  Gemv,  // Converts the weights in registers, again for each few rows.
  Gemm,  // Converts a panel at a time, for the GEMM's tiles.
  Int8,  // Rounds the rows to 8 bits, where the node allows that.
};

std::string_view algorithm_name(NarrowMethod method);
NarrowMethod select_narrow_method(const Problem& problem);

// Null if the node or the processor rules them out.
const simd::IntegerStripKernels* integer_kernels_for(const Problem& problem);

// Null if the method does not take the problem.
KernelPtr create_narrow_matmul(const Problem& problem, NarrowMethod method, const Epilogue& epilogue);

}  // namespace graven::dnn::cpu
