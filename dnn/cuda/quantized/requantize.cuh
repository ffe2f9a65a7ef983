#pragma once

#include "dnn/cuda/common/values.cuh"
#include "dnn/portable/quantization.h"

// From sums to results, by the very steps of math::Requantization.
namespace graven::dnn::cuda {

// What the portable steps read and write.
struct ResultIo {
  const math::Requantization& steps;
  const void* z;
  void* y;

  __device__ float load(int, int64_t at) const { return static_cast<const float*>(z)[at]; }
  __device__ int integer(int, int64_t at) const {
    const uint8_t byte = static_cast<const uint8_t*>(z)[at];
    return steps.z_dtype == DType::Int8 ? static_cast<int8_t>(byte) : byte;
  }
  __device__ void store(int, int64_t at, float value) const { static_cast<float*>(y)[at] = value; }
  __device__ void store(int, int64_t at, int32_t value) const {
    if (steps.y_dtype == DType::Int32) {
      static_cast<int32_t*>(y)[at] = value;
    } else {
      static_cast<uint8_t*>(y)[at] = static_cast<uint8_t>(value);
    }
  }
};

using ByteVector = Vector<uint32_t, kVectorBytes / 4>;

// The usual steps, for a vector at a time: bytes in, bytes out, and an activation that only narrows the
// range.
class ByteSteps {
 public:
  static bool suffice(const math::Requantization& steps) {
    using enum schema::ActivationKind;
    const bool clamps = steps.activation == Identity || steps.activation == Relu ||
                        (steps.activation == Clip && steps.alpha <= steps.beta);
    const auto is_byte = [](DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; };
    return clamps && is_byte(steps.y_dtype) && (steps.z_input == 0 || is_byte(steps.z_dtype));
  }

  ByteSteps() = default;
  explicit ByteSteps(const math::Requantization& steps) : rounded_(steps.rounded), z_(steps.z), y_(steps.y) {
    const auto limit = [&](float far) {
      return steps.y.steps_to(math::activate(steps.activation, far, steps.alpha, steps.beta));
    };
    y_.low = limit(-INFINITY);
    y_.high = limit(INFINITY);
    is_rounded_ = steps.is_rounded;
    has_z_ = steps.z_input > 0;
    z_flip_ = steps.z_dtype == DType::Int8 ? 0x80808080 : 0;
  }

  __device__ bool has_z() const { return has_z_; }

  __device__ __forceinline__ ByteVector finish(Vector<float, kVectorBytes> values,
                                               const ByteVector& z) const {
    if (is_rounded_) {
      values = generate<kVectorBytes>([&](int i) {
        return __fmul_rn(__fadd_rn(nearest_plus_rounder(rounded_, values[i]), -kRounder), rounded_.scale);
      });
    }
    if (has_z_) {
      values = generate<kVectorBytes>([&](int i) {
        // A byte under the exponent of 2^23 is that much more than it.
        const float raised = __uint_as_float(__byte_perm(z[i / 4] ^ z_flip_, 0x4b000000, 0x7650 + i % 4));
        return __fadd_rn(values[i], __fmul_rn(raised - (0x1p23F - z_.low), z_.scale));
      });
    }
    return generate<kVectorBytes / 4>([&](int word) {
      const auto quantized_value = [&](int i) {
        return __float_as_uint(nearest_plus_rounder(y_, values[4 * word + i])) + y_.zero_point;
      };
      return __byte_perm(__byte_perm(quantized_value(0), quantized_value(1), 0x40),
                         __byte_perm(quantized_value(2), quantized_value(3), 0x40), 0x5410);
    });
  }

 private:
  // Adding this rounds a small float to a whole number in its lowest bits, faster than a conversion.
  static constexpr float kRounder = 0x1.8p23F;

  __device__ static float nearest_plus_rounder(const math::Grid& grid, float value) {
    return __fadd_rn(fminf(fmaxf(value * grid.inverse, grid.low), grid.high), kRounder);
  }

  math::Grid rounded_, z_, y_;
  bool is_rounded_, has_z_;
  uint32_t z_flip_;
};

}  // namespace graven::dnn::cuda
