#pragma once

#include <cmath>
#include <cstdint>

#include "dnn/math/elemwise.h"
#include "schema/dtype.h"

// From the exact sum of a quantised operator to its result. Every back end takes these very steps, each
// rounded to float32, so that all give the same integers.
namespace graven::dnn::math {

// A product that is never fused with the addition after it.
GRAVEN_HOST_DEVICE inline float rounded_product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  const volatile float product = a * b;
  return product;
#endif
}

// The 256 values of an int8 or uint8 tensor.
struct Grid {
  float scale = 1, inverse = 1;
  int32_t zero_point = 0;
  float low = 0, high = 0;  // The ends, in steps from the zero point.

  GRAVEN_HOST_DEVICE static Grid of(float scale, int32_t zero_point, bool is_signed) {
    const auto low = static_cast<float>((is_signed ? -128 : 0) - zero_point);
    return {scale, 1 / scale, zero_point, low, low + 255};
  }

  // The nearest quantised value to a number of steps; the lowest for NaN.
  GRAVEN_HOST_DEVICE float nearest(float steps) const {
    return std::nearbyint(std::fmin(std::fmax(steps, low), high));
  }
  GRAVEN_HOST_DEVICE float steps_to(float value) const { return nearest(value * inverse); }
  GRAVEN_HOST_DEVICE float value_of(int32_t integer) const {
    return rounded_product(static_cast<float>(integer - zero_point), scale);
  }
};

struct Requantization {
  Grid x, rounded, z, y;
  bool is_rounded = false;
  int z_input = 0;  // 0 without an addend.
  schema::DType x_dtype = {}, z_dtype = {}, y_dtype = {};
  schema::ActivationKind activation = {};
  float alpha = 0, beta = 0;

  // What y stands for, before it is put on its grid.
  GRAVEN_HOST_DEVICE float value_of(int32_t sum, float scale, float addend) const {
    float value = rounded_product(static_cast<float>(sum), scale);
    if (is_rounded) value = rounded_product(rounded.steps_to(value), rounded.scale);
    return activate(activation, value + addend, alpha, beta);
  }
};

}  // namespace graven::dnn::math
