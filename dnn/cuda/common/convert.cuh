#pragma once

#include <limits>

#include "dnn/cuda/common/values.cuh"

namespace graven::dnn::cuda {

// What Cast means; see base/dtype.h.
template <class To, class From>
__device__ To convert_to(From value) {
  if constexpr (std::is_same_v<To, __half>) {
    return __double2half(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, __nv_bfloat16>) {
    return __double2bfloat16(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    if (isnan(value)) return 0;
    // These saturate.
    if (std::is_same_v<To, uint64_t> && value > 0) return static_cast<To>(__double2ull_rz(value));
    constexpr bool kIsLong = sizeof(To) == 8 || std::is_same_v<To, uint32_t>;
    return static_cast<To>(kIsLong ? __double2ll_rz(value) : __double2int_rz(value));
  } else {
    return static_cast<To>(value);
  }
}

// As visit_any, with the rare integers too. Few kernels are worth compiling for those.
template <class Action>
__device__ void visit_every(DType dtype, Action action) {
  switch (dtype) {
    case DType::Int16: return action(int16_t{});
    case DType::UInt16: return action(uint16_t{});
    case DType::UInt32: return action(uint32_t{});
    case DType::UInt64: return action(uint64_t{});
    default: return visit_any(dtype, action);
  }
}

// One element of an array whose type is known only at run time. T is double or int64_t.
template <class T>
__device__ __noinline__ T load_any(const void* data, DType dtype, int64_t offset) {
  T value;
  visit_every(dtype, [&]<class Stored>(Stored) {
    using Exact = std::conditional_t<std::is_integral_v<Stored>, Stored, Wide<Stored>>;
    value = convert_to<T>(static_cast<Exact>(static_cast<const Stored*>(data)[offset]));
  });
  return value;
}

template <class T>
__device__ __noinline__ void store_any(void* data, DType dtype, int64_t offset, T value) {
  visit_every(dtype,
              [&]<class Stored>(Stored) { static_cast<Stored*>(data)[offset] = convert_to<Stored>(value); });
}

}  // namespace graven::dnn::cuda
