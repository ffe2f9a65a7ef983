#pragma once

#include <cuda_bf16.h>

#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/narrow/gemv.h"
#include "dnn/cuda/overlap.cuh"

// Floats whose type is known only at run time.
namespace graven::dnn::cuda {

#pragma nv_exec_check_disable
template <class Action>
__host__ __device__ __forceinline__ auto visit_floats(DType dtype, Action action) {
  if (dtype == DType::Float16) return action(__half{});
  if (dtype == DType::BFloat16) return action(__nv_bfloat16{});
  return action(float{});
}

__device__ __forceinline__ float load_float(const Floats& from, int64_t offset) {
  return visit_floats(from.dtype, [&]<class T>(T) { return load<T>(from.data, offset); });
}

// For small constants, which have left the cache since the last token. They may be null.
__device__ __forceinline__ void prefetch_float(const Floats& from, int64_t offset) {
  if (from.data != nullptr)
    prefetch(static_cast<const std::byte*>(from.data) + offset * (from.dtype == DType::Float32 ? 4 : 2));
}

template <class T>
__device__ __forceinline__ Vector<float, kChunk> load_chunk(const void* data, int64_t offset) {
  constexpr int kPart = kLanes<T>;
  const auto parts =
      generate<kChunk / kPart>([&](int part) { return load<T, kPart>(data, offset + part * kPart); });
  return generate<kChunk>([&](int i) { return parts[i / kPart][i % kPart]; });
}

__device__ __forceinline__ Vector<float, kChunk> load_chunk(const Floats& from, int64_t offset) {
  return visit_floats(from.dtype, [&]<class T>(T) { return load_chunk<T>(from.data, offset); });
}

}  // namespace graven::dnn::cuda
