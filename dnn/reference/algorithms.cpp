#include "dnn/reference/algorithms.h"

namespace graven::dnn::reference {

Algorithms algorithms() {
  return concatenate({
      attention_algorithms(),
      convolution_algorithms(),
      elemwise_algorithms(),
      layout_algorithms(),
      matmul_algorithms(),
      normalization_algorithms(),
      pooling_algorithms(),
      reduce_algorithms(),
  });
}

}  // namespace graven::dnn::reference
