#pragma once

#include "dnn/cuda/common/convert.cuh"
#include "dnn/portable/io.h"

namespace graven::dnn::cuda {

// How portable functors reach the memory of a GPU. The commonest types are accessed directly.
struct Backend {
  IndexFault* fault;

  template <class T>
  using Usual = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
  template <class T>
  using Widest = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  template <class T>
  __device__ static DType usual_dtype() {
    return std::is_integral_v<T> ? DType::Int64 : DType::Float32;
  }

  template <class T>
  __device__ T load(const portable::Operand& from, int64_t at) const {
    if (from.dtype == usual_dtype<T>()) return static_cast<const Usual<T>*>(from.data)[at];
    return static_cast<T>(load_any<Widest<T>>(from.data, from.dtype, at));
  }

  template <class T>
  __device__ void store(const portable::Operand& to, int64_t at, T value) const {
    if (to.dtype != usual_dtype<T>()) return store_any<Widest<T>>(to.data, to.dtype, at, value);
    static_cast<Usual<T>*>(to.data)[at] = static_cast<Usual<T>>(value);
  }

  // One store, so that the two numbers belong together even if several threads fail.
  __device__ void refuse_index(int64_t index, int64_t extent) const {
    *reinterpret_cast<longlong2*>(fault) = {index, extent};
  }
};

template <class Real>
using Io = portable::Io<Real, Backend>;

}  // namespace graven::dnn::cuda
