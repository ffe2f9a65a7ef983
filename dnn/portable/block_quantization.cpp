#include "dnn/block_quantized_geometry.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

LaunchList matmul(const Problem& problem) {
  const BlockGeometry w = block_geometry(problem);
  return {{{BlockQuantizedMatMul{w}, problem.outputs[0].count(), 8 * (w.columns + 1)}}};
}

LaunchList grouped_matmul(const Problem& problem) {
  const BlockGeometry w = block_geometry(problem);
  const TensorDesc& y = problem.outputs[0];
  return {{{BlockQuantizedGroupedMatMul{w, y.shape[1], y.shape[2]}, y.count(), 30 + 8 * w.columns}}};
}

LaunchList gather(const Problem& problem) {
  return {{{BlockQuantizedGather{block_geometry(problem)}, problem.outputs[0].count(), 40}}};
}

}  // namespace

Rows block_quantization_rows() {
  return {{"BlockQuantizedGather", gather},
          {"BlockQuantizedGroupedMatMul", grouped_matmul},
          {"BlockQuantizedMatMul", matmul, true}};
}

}  // namespace graven::dnn::portable
