#pragma once

#include "dnn/cuda/ops/portable.cuh"

namespace graven::dnn::cuda {

// An unsigned number that grows with a float. NaN is the largest, and the two zeros are equal.
template <class Float>
__device__ auto ordered_bits(Float value) {
  using Bits = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  Bits bits = 0;
  if (value != 0) memcpy(&bits, &value, sizeof(bits));
  return isnan(value) ? ~Bits{0} : bits >= kSign ? ~bits : bits | kSign;
}

__device__ inline uint64_t key_of(uint32_t standing, int64_t index) {
  return uint64_t{standing} << 32 | ~static_cast<uint32_t>(index);
}

// The key of element `index` of a line: the greater, the earlier TopK gives it. Of equal ones the first wins.
__device__ inline uint64_t ranking_key(const Io<float>& io, int input, int64_t at, int64_t index,
                                       bool largest) {
  constexpr uint32_t kSign = 1U << 31;
  uint32_t ordered;
  if (io.inputs[input].is_float) {
    ordered = ordered_bits(io.load(input, at));
  } else {
    ordered =
        static_cast<uint32_t>(io.integer(input, at)) ^ (io.inputs[input].dtype == DType::UInt32 ? 0 : kSign);
  }
  return key_of(largest ? ordered : ~ordered, index);
}

__device__ inline int64_t index_in(uint64_t key) {
  return ~static_cast<uint32_t>(key);
}

}  // namespace graven::dnn::cuda
