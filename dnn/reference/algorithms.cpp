#include "dnn/reference/algorithms.h"

#include "dnn/portable/host.h"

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
      portable::reference_algorithms(),
  });
}

}  // namespace graven::dnn::reference
