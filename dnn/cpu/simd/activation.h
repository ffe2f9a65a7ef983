#pragma once

#include <cmath>
#include <cstdint>

namespace graven::dnn::cpu::simd {

// out[i] = f(a[i], b[i], c[i]). `out` may be any of the operands; those that f does not take are not read.
using RowFunction = void (*)(const void* a, const void* b, const void* c, void* out, int64_t count);

// An activation as kernels apply it: a clamp while the values are in registers, then, if it is anything else,
// a function over each finished row.
template <class T>
struct BasicActivation {
  T low = -INFINITY, high = INFINITY;
  void (*function)(T* values, int64_t count, T alpha, T beta) = nullptr;
  T alpha = 0, beta = 0;

  void finish(T* values, int64_t count) const {
    if (function != nullptr) function(values, count, alpha, beta);
  }
};

using Activation = BasicActivation<float>;

}  // namespace graven::dnn::cpu::simd
