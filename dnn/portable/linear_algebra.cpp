#include "dnn/portable/launch_list.h"
#include "schema/grouped_matmul.h"

namespace graven::dnn::portable {
namespace {

LaunchList determinant(const Problem& problem) {
  const int64_t size = problem.inputs[0].shape.back();
  return {{{Determinant{size}, problem.outputs[0].count(), 50 + size * size * size}},
          problem.inputs[0].count() * int64_t{sizeof(double)}};
}

LaunchList grouped_matmul(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  const GroupedMatMul functor{y.shape[1], problem.inputs[1].shape[0], y.shape[2], problem.inputs[0].shape[1],
                              problem.param.as<schema::GroupedMatMulParam>().transpose_b};
  return {{{functor, y.count(), 30 + 4 * functor.k}}};
}

}  // namespace

Rows linear_algebra_rows() {
  return {{"Determinant", determinant}, {"GroupedMatMul", grouped_matmul}};
}

}  // namespace graven::dnn::portable
