#pragma once

#include "dnn/cuda/common/epilogue.h"
#include "dnn/cuda/common/quick_math.cuh"
#include "dnn/cuda/common/values.cuh"
#include "dnn/math/elemwise.h"

namespace graven::dnn::cuda {

// Out of line, since each copy of the rarer functions would add to every kernel.
template <class T>
__device__ __noinline__ T activate_one(schema::ActivationKind kind, T x, T alpha, T beta) {
  return math::activate(kind, x, alpha, beta);
}

// Calls action(function) with the activation of a result that is stored as T. Each common one gets a copy of
// the action's code to itself; kLean keeps that to those which follow a depthwise convolution.
template <class T, bool kLean = false, class Action>
__device__ __forceinline__ auto with_activation(const Activation& activation, Action action) {
  using enum schema::ActivationKind;
  using W = Wide<T>;
  const auto kind = activation.kind;
  const auto alpha = static_cast<W>(activation.alpha), beta = static_cast<W>(activation.beta);
  if constexpr (std::is_integral_v<T>) {
    return action([](W x) { return x; });
  } else {
    if constexpr (std::is_same_v<W, float>) {
      if (kind == Identity || kind == Relu || kind == Clip) {
        const float low = kind == Clip   ? alpha
                          : kind == Relu ? 0
                                         : -INFINITY,
                    high = kind == Clip ? beta : INFINITY;
        return action([=](float x) { return clip(x, low, high); });
      }
      if (kind == HardSwish) return action([](float x) { return x * __saturatef(x * (1.F / 6) + 0.5F); });
      if constexpr (!kLean) {
        if (kind == LeakyRelu) return action([=](float x) { return x < 0 ? x * alpha : x; });
      }
    }
    if constexpr (kIsNarrowFloat<T>) {
      if (kind == Silu) return action([](float x) { return quick_silu(x); });
      if (kind == Gelu) return action([](float x) { return quick_gelu(x); });
      if constexpr (!kLean) {
        if (kind == Sigmoid) return action([](float x) { return quick_sigmoid(x); });
        if (kind == GeluTanh) return action([](float x) { return quick_gelu_tanh(x); });
      }
    }
    if constexpr (std::is_same_v<T, float> && !kLean) {
      if (kind == Silu) return action([](float x) { return math::activate(Silu, x, 0.F, 0.F); });
      if (kind == Gelu) return action([](float x) { return math::activate(Gelu, x, 0.F, 0.F); });
      if (kind == GeluTanh) return action([](float x) { return math::activate(GeluTanh, x, 0.F, 0.F); });
    }
    return action([=](W x) { return activate_one(kind, x, alpha, beta); });
  }
}

template <class T, int N>
__device__ __forceinline__ Vector<Wide<T>, N> activate(const Activation& activation,
                                                       const Vector<Wide<T>, N>& x) {
  return with_activation<T, (N > kLanes<T>)>(
      activation, [&](auto function) { return generate<N>([&](int i) { return function(x[i]); }); });
}

// Stores N results that start at `position` of y and at `channel`.
template <class T, int N>
__device__ __forceinline__ void finish(const Epilogue& epilogue, void* y, int64_t position, int64_t channel,
                                       Vector<Wide<T>, N> sum) {
  if (epilogue.bias != nullptr) sum += load<T, N>(epilogue.bias, channel);
  if (epilogue.z != nullptr) sum += load<T, N>(epilogue.z, position);
  store<T>(y, position, activate<T>(epilogue.activation, sum));
}

}  // namespace graven::dnn::cuda
