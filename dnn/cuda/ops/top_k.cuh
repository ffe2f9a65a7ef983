#pragma once

#include "dnn/cuda/ops/portable.cuh"

namespace graven::dnn::cuda {

// The key of element `index` of a line: the greater, the earlier TopK gives it. NaN is the largest number,
// and of equal ones the first wins.
__device__ inline uint64_t ranking_key(const Io<float>& io, int input, int64_t at, int64_t index,
                                       bool largest) {
  constexpr uint32_t kSign = 1U << 31;
  uint32_t ordered;
  if (io.inputs[input].is_float) {
    const float value = io.load(input, at);
    const uint32_t bits = value == 0 ? 0 : __float_as_uint(value);
    ordered = isnan(value) ? ~0U : bits >= kSign ? ~bits : bits | kSign;
  } else {
    ordered =
        static_cast<uint32_t>(io.integer(input, at)) ^ (io.inputs[input].dtype == DType::UInt32 ? 0 : kSign);
  }
  return uint64_t{largest ? ordered : ~ordered} << 32 | ~static_cast<uint32_t>(index);
}

__device__ inline int64_t index_in(uint64_t key) {
  return ~static_cast<uint32_t>(key);
}

}  // namespace graven::dnn::cuda
