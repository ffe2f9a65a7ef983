#include "dnn/cpu/host_device.h"
#include "dnn/cpu/narrow/family.h"
#include "dnn/cpu/narrow/matmul.h"
#include "dnn/operators.h"

namespace graven::dnn::cpu {

NarrowMethod select_narrow_method(const Problem& problem) {
  if (integer_kernels_for(problem) != nullptr) return NarrowMethod::Int8;
  const TensorDesc& y = problem.outputs[0];
  return y.count() / y.shape.back() <= profile_of(problem).narrow.most_gemv_m ? NarrowMethod::Gemv
                                                                              : NarrowMethod::Gemm;
}

Preference select_narrow_matmul(const Problem& problem) {
  if (!problem.is<op::BlockQuantizedMatMul, op::NarrowMatMul>()) return {};
  return {std::string(algorithm_name(select_narrow_method(problem)))};
}

}  // namespace graven::dnn::cpu
