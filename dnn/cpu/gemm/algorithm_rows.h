#pragma once

#include "base/parts.h"
#include "dnn/cpu/gemm/micro_kernel.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {

template <class K, MicroKernelKind kKind>
KernelPtr create_with(const Problem& problem) {
  if (!K::supports(problem) || !supports(kKind, K::gemm_shape(problem))) return nullptr;
  return std::make_unique<K>(problem, kKind);
}

// An algorithm for each micro-kernel, from a kernel that runs on the GEMM driver.
template <template <class> class K>
Algorithms micro_kernel_rows() {
  using enum MicroKernelKind;
  constexpr auto kOnTiles = kHasDType<double> ? create_on_floats<K> : create_if_supported<K<float>>;
  return {{.name = algorithm_name(Tiles), .create = kOnTiles},
          {.name = algorithm_name(Gemv), .create = create_with<K<float>, Gemv>},
          {.name = algorithm_name(Sparse), .create = create_with<K<float>, Sparse>}};
}

}  // namespace graven::dnn::cpu
