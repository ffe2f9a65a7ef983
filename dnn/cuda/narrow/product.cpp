#include "dnn/cuda/narrow/product.h"

#include "dnn/block_quantized_geometry.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/operators.h"
#include "schema/matmul.h"

namespace graven::dnn::cuda {

std::optional<NarrowProduct> as_narrow_product(const Problem& problem) {
  if (!problem.is<op::MatMul, op::NarrowMatMul, op::BlockQuantizedMatMul>()) return std::nullopt;
  const TensorDesc &x = problem.inputs[0], &w = problem.inputs[1];
  if (has_empty_input(problem) || x.dtype == DType::Float64) return std::nullopt;
  NarrowProduct product{x.count() / x.shape.back(), w.shape[0], x.shape.back()};
  if (problem.is<op::BlockQuantizedMatMul>()) {
    product.blocks = block_geometry(problem);
    return product;
  }
  const auto& param = problem.param.as<schema::MatMulParam>();
  const bool is_narrow = is_narrow_float(w.dtype) && w.rank() == 2 && param.transpose_b && !param.transpose_a;
  return is_narrow ? std::optional(product) : std::nullopt;
}

}  // namespace graven::dnn::cuda
