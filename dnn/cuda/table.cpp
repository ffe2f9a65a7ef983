#include "dnn/cuda/table.h"

namespace graven::dnn::cuda {

const Algorithms& algorithms() noexcept {
  static const Algorithms table = concatenate({
      // Our own GEMMs come first: asking a library whether it takes a problem is slow.
      depthwise_algorithms(),
      implicit_gemm_algorithms(),
      cublas_algorithms(),
      winograd_algorithms(),
      im2col_algorithms(),
      cudnn_algorithms(),
      direct_algorithms(),
      attention_algorithms(),
      elemwise_algorithms(),
      layout_algorithms(),
      normalization_algorithms(),
      quantized_gemm_algorithms(),
      quantized_row_algorithms(),
      reduction_algorithms(),
      portable_algorithms(),
  });
  return table;
}

Algorithms for_operators(std::initializer_list<std::string_view> operators, const Algorithms& rows) {
  Algorithms all;
  for (std::string_view op : operators) {
    for (const Algorithm& row : rows) all.emplace_back(row).op = op;
  }
  return all;
}

}  // namespace graven::dnn::cuda
