#include "dnn/reference/algorithms.h"

#include "dnn/portable/host.h"

namespace graven::dnn::reference {

Algorithms algorithms() {
  return taking_rare_dtypes(concatenate({
      attention_algorithms(),
      convolution_algorithms(),
      elemwise_algorithms(),
      fourier_algorithms(),
      layout_algorithms(),
      matmul_algorithms(),
      normalization_algorithms(),
      pooling_algorithms(),
      random_algorithms(),
      reduce_algorithms(),
      portable::reference_algorithms(),
  }));
}

}  // namespace graven::dnn::reference
