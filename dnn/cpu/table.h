#pragma once

#include "dnn/algorithm.h"
#include "dnn/cpu/gemm/micro_kernel.h"

// The fast CPU algorithms. Each file here plans the work and splits it among threads; the vector code is in
// simd/.
namespace graven::dnn::cpu {

Algorithms algorithms();

// The families, a file each.
Algorithms attention_algorithms();
Algorithms batch_norm_algorithms();
Algorithms convolution_algorithms();
Algorithms depthwise_algorithms();
Algorithms elemwise_algorithms();
Algorithms filter_gradient_algorithms();
Algorithms folded_convolution_algorithms();
Algorithms integer_elemwise_algorithms();
Algorithms layout_algorithms();
Algorithms lean_winograd_algorithms();
Algorithms matmul_algorithms();
Algorithms movement_algorithms();
Algorithms normalization_algorithms();
Algorithms pooling_algorithms();
Algorithms pooling_gradient_algorithms();
Algorithms quantized_depthwise_algorithms();
Algorithms quantized_gemm_algorithms();
Algorithms quantized_row_algorithms();
Algorithms quantized_winograd_algorithms();
Algorithms recurrence_algorithms();
Algorithms recurrence_step_algorithms();
Algorithms resize_algorithms();
Algorithms transposed_convolution_algorithms();
Algorithms winograd_algorithms();

// Whether every tensor has this type, and has elements.
bool is_plain(const Problem& problem, DType dtype);
inline bool is_plain_float32(const Problem& problem) {
  return is_plain(problem, DType::Float32);
}
// Whether a convolution, in any direction, is also in NHWC and does not flip its filter.
bool is_plain_convolution(const Problem& problem, DType dtype = DType::Float32);

// Algorithm::create for a kernel that is written for both float and double.
template <template <class> class K>
KernelPtr create_on_floats(const Problem& problem) {
  return problem.outputs[0].dtype == DType::Float64 ? create_if_supported<K<double>>(problem)
                                                    : create_if_supported<K<float>>(problem);
}

// Algorithm::create for the variant of a kernel whose GEMMs are not plain.
template <class K, Product kProduct>
KernelPtr create_with(const Problem& problem) {
  return K::supports(problem, kProduct) ? std::make_unique<K>(problem, kProduct) : nullptr;
}

}  // namespace graven::dnn::cpu
