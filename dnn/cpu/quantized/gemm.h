#pragma once

#include "dnn/cpu/quantized/gemm_simd.h"
#include "dnn/cpu/quantized/requantizer.h"

// The kernel of quantised GEMMs and convolutions, which fused steps make too.
namespace graven::dnn::cpu {

// Null if the problem or the method is not supported.
KernelPtr create_quantized_gemm(const Problem& problem, simd::IntegerMethod method,
                                const Requantizer& requantizer);

simd::IntegerMethod select_integer_method(const Problem& problem);

}  // namespace graven::dnn::cpu
