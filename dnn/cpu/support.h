#pragma once

#include "dnn/algorithm.h"

// What the CPU's kernels ask of a problem before they take it.
namespace graven::dnn::cpu {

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

}  // namespace graven::dnn::cpu
