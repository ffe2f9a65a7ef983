#include "dnn/reference/algorithms.h"

#include "dnn/family.h"
#include "dnn/portable/host.h"

namespace graven::dnn::reference {

Families<Algorithms> families() {
  static constexpr Family<Algorithms> kFamilies[] = {
      {"reference_attention", attention_algorithms},
      {"reference_convolution", convolution_algorithms},
      {"reference_elemwise", elemwise_algorithms},
      {"reference_fourier", fourier_algorithms},
      {"reference_layout", layout_algorithms},
      {"reference_matmul", matmul_algorithms},
      {"reference_normalization", normalization_algorithms},
      {"reference_pooling", pooling_algorithms},
      {"reference_random", random_algorithms},
      {"reference_reduce", reduce_algorithms},
      {"reference_portable", portable::reference_algorithms},
  };
  return kFamilies;
}

Algorithms algorithms() {
  return taking_rare_dtypes(rows_of(families()));
}

}  // namespace graven::dnn::reference
