#pragma once

#include "dnn/cuda/grouped/grouped_gemm.h"
#include "dnn/cuda/ops/portable.cuh"

namespace graven::dnn::cuda {

// One that is out of range fails the run, and counts as the first.
__device__ __forceinline__ int group_of(const GroupedGemm& g, const Backend& backend, int selection) {
  const auto group = backend.load<int64_t>(g.selected, selection);
  if (group >= 0 && group < g.groups) return static_cast<int>(group);
  backend.refuse_index(group, g.groups);
  return 0;
}

template <class T>
__device__ __forceinline__ const T* row_of_x(const GroupedGemm& g, int selection) {
  return static_cast<const T*>(g.x) + int64_t{selection / g.selections_per_row} * g.k;
}

}  // namespace graven::dnn::cuda
