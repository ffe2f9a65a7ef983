#pragma once

#include "dnn/cuda/common/values.cuh"
#include "dnn/math/indexer.h"

namespace graven::dnn::cuda {

// How many positions in a row a broadcast operand answers with neighbours, or with one element.
inline int64_t run_length(const Indexer& at) {
  return at.extents[at.rank - 1];
}

// N divides the run length.
template <class T, int N>
__device__ __forceinline__ Vector<Wide<T>, N> load_broadcast(const void* data, const Indexer& at,
                                                             int64_t position) {
  const int64_t offset = at(position);
  return at.strides[at.rank - 1] == 0 ? splat<N>(load<T>(data, offset)) : load<T, N>(data, offset);
}

}  // namespace graven::dnn::cuda
