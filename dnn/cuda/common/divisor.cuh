#pragma once

#include <bit>
#include <cstdint>

namespace graven::dnn::cuda {

// Divides numbers below 2^31 with a multiplication and a shift (Granlund and Montgomery).
struct Divisor {
  int value;
  uint32_t shift, multiplier;

  explicit Divisor(int64_t divisor)
      : value(static_cast<int>(divisor)),
        shift(std::bit_width(static_cast<uint32_t>(divisor - 1))),
        multiplier(static_cast<uint32_t>((((uint64_t{1} << shift) - divisor) << 32) / divisor + 1)) {}

  // Leaves the quotient in `number`, and gives the remainder.
  __device__ int take(int& number) const {
    const int quotient = static_cast<int>((__umulhi(number, multiplier) + number) >> shift);
    const int remainder = number - quotient * value;
    number = quotient;
    return remainder;
  }
};

}  // namespace graven::dnn::cuda
