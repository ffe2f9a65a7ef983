#pragma once

#include <limits>

#include "dnn/cuda/common/values.cuh"

namespace graven::dnn::cuda {

// What Cast means; see base/dtype.h.
template <class To, class From>
__device__ To convert_to(From value) {
  if constexpr (std::is_same_v<To, __half>) {
    return __double2half(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    if (isnan(value)) return 0;
    return static_cast<To>(sizeof(To) == 8 ? __double2ll_rz(value)
                                           : __double2int_rz(value));  // These saturate.
  } else {
    return static_cast<To>(value);
  }
}

// One element of an array whose type is known only at run time. T is double or int64_t.
template <class T>
__device__ __noinline__ T load_any(const void* data, DType dtype, int64_t offset) {
  T value;
  visit_any(dtype, [&]<class Stored>(Stored) { value = convert_to<T>(load<Stored>(data, offset)); });
  return value;
}

template <class T>
__device__ __noinline__ void store_any(void* data, DType dtype, int64_t offset, T value) {
  visit_any(dtype,
            [&]<class Stored>(Stored) { static_cast<Stored*>(data)[offset] = convert_to<Stored>(value); });
}

__host__ __device__ inline bool holds_floats(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::Float32 || dtype == DType::Float64;
}

}  // namespace graven::dnn::cuda
