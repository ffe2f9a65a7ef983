#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <type_traits>

#include "dnn/cuda/queue.h"

namespace graven::dnn::cuda {

// The type that arithmetic on a stored type happens in.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, int64_t,
                                std::conditional_t<std::is_same_v<T, double>, double, float>>;

template <class T>
inline constexpr bool kIsNarrowFloat = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>;

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);
inline constexpr int kChunk = kLanes<__half>;

template <class T, int N>
struct alignas(std::min<size_t>(std::bit_floor(sizeof(T) * N), kVectorBytes)) Vector {
  T lanes[N];

  __device__ T& operator[](int lane) { return lanes[lane]; }
  __device__ const T& operator[](int lane) const { return lanes[lane]; }
};

#define GRAVEN_UNROLL _Pragma("unroll")

// The vector of lane(0), lane(1), ...
template <int N, class Lane>
__device__ __forceinline__ auto generate(Lane lane) {
  Vector<decltype(lane(0)), N> result;
  GRAVEN_UNROLL
  for (int i = 0; i < N; ++i) result[i] = lane(i);
  return result;
}

template <int N, class T>
__device__ __forceinline__ Vector<T, N> splat(T value) {
  return generate<N>([&](int) { return value; });
}

template <class T, int N>
__device__ __forceinline__ Vector<T, N>& operator+=(Vector<T, N>& sum, const Vector<T, N>& term) {
  return sum = generate<N>([&](int i) { return sum[i] + term[i]; });
}

template <class T, int N>
__device__ __forceinline__ void multiply_add(Vector<T, N>& sum, const Vector<T, N>& a,
                                             const Vector<T, N>& b) {
  sum = generate<N>([&](int i) { return sum[i] + a[i] * b[i]; });
}

template <class T, int N>
__device__ __forceinline__ T sum_of(const Vector<T, N>& values) {
  T sum = values[0];
  GRAVEN_UNROLL
  for (int i = 1; i < N; ++i) sum += values[i];
  return sum;
}

template <class T, int N>
__device__ __forceinline__ Vector<Wide<T>, N> widen(const Vector<T, N>& stored) {
  return generate<N>([&](int i) { return static_cast<Wide<T>>(stored[i]); });
}

// An integer type as wide as a vector. Copying through it makes one access of what would be one per lane.
template <int kBytes>
using Word = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<
        kBytes == 8, uint2,
        std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

// N elements of type T from `offset` on, which is a multiple of N.
template <class T, int N>
__device__ __forceinline__ Vector<T, N> load_stored(const void* data, int64_t offset) {
  const auto word = *reinterpret_cast<const Word<sizeof(T) * N>*>(static_cast<const T*>(data) + offset);
  Vector<T, N> stored;
  memcpy(&stored, &word, sizeof(word));
  return stored;
}

template <class T, int N>
__device__ __forceinline__ Vector<Wide<T>, N> load(const void* data, int64_t offset) {
  return widen(load_stored<T, N>(data, offset));
}

template <class T>
__device__ __forceinline__ Wide<T> load(const void* data, int64_t offset) {
  return static_cast<Wide<T>>(static_cast<const T*>(data)[offset]);
}

// Two floats rounded to a 16-bit type, in one instruction.
template <class T>
__device__ __forceinline__ uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <class T, int N>
__device__ __forceinline__ void store(void* data, int64_t offset, const Vector<Wide<T>, N>& values) {
  Word<sizeof(T) * N> word;
  if constexpr (kIsNarrowFloat<T> && N > 1) {
    const auto pairs =
        generate<N / 2>([&](int i) { return narrow_pair<T>(values[2 * i], values[2 * i + 1]); });
    memcpy(&word, &pairs, sizeof(word));
  } else {
    const auto stored = generate<N>([&](int i) { return static_cast<T>(values[i]); });
    memcpy(&word, &stored, sizeof(word));
  }
  *reinterpret_cast<decltype(word)*>(static_cast<T*>(data) + offset) = word;
}

template <class T>
__device__ __forceinline__ void store(void* data, int64_t offset, Wide<T> value) {
  static_cast<T*>(data)[offset] = static_cast<T>(value);
}

// These call `action` with a value of the type that stores `dtype`.
#pragma nv_exec_check_disable
template <class Action>
__host__ __device__ void visit_float(DType dtype, Action action) {
  switch (dtype) {
    case DType::Float16: return action(__half{});
    case DType::BFloat16: return action(__nv_bfloat16{});
    case DType::Float32: return action(float{});
    default: return action(double{});
  }
}

template <class Action>
void visit_narrow_float(DType dtype, Action action) {
  dtype == DType::Float16 ? action(__half{}) : action(__nv_bfloat16{});
}

// For the types that are summed in float32.
template <class Action>
void visit_short_float(DType dtype, Action action) {
  dtype == DType::Float32 ? action(float{}) : visit_narrow_float(dtype, action);
}

#pragma nv_exec_check_disable
template <class Action>
__host__ __device__ void visit_any(DType dtype, Action action) {
  switch (dtype) {
    case DType::Int8: return action(int8_t{});
    case DType::UInt8: return action(uint8_t{});
    case DType::Int32: return action(int32_t{});
    case DType::Int64: return action(int64_t{});
    case DType::Bool: return action(bool{});
    default: return visit_float(dtype, action);
  }
}

template <int N>
using Lanes = std::integral_constant<int, N>;

// Calls action(T{}, Lanes<N>{}), with the full vector if `extent` holds a whole number of them, else with 1.
template <class T, class Action>
void visit_lanes(int64_t extent, Action action) {
  if constexpr (std::is_same_v<Wide<T>, float>) {
    if (extent % kLanes<T> == 0) return action(T{}, Lanes<kLanes<T>>{});
  }
  action(T{}, Lanes<1>{});
}

template <class Action>
void visit_float_lanes(DType dtype, int64_t extent, Action action) {
  visit_float(dtype, [&]<class T>(T) { visit_lanes<T>(extent, action); });
}

template <class Action>
void visit_any_lanes(DType dtype, int64_t extent, Action action) {
  visit_any(dtype, [&]<class T>(T) { visit_lanes<T>(extent, action); });
}

}  // namespace graven::dnn::cuda
