#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace graven {

// IEEE binary16, for storage. Arithmetic happens in a wider type.
struct Half {
  uint16_t bits = 0;

  Half() = default;

  // Rounds to nearest, ties to even, in one step: going through float would round twice.
  explicit Half(double value) {
    const uint16_t sign = std::signbit(value) ? 0x8000 : 0;
    const double size = std::fabs(value);
    if (std::isnan(value)) {
      bits = sign | 0x7e00;
    } else if (size >= 65520.0) {
      bits = sign | 0x7c00;
    } else if (size < 0x1p-14) {
      bits = sign | static_cast<uint16_t>(std::nearbyint(size * 0x1p24));
    } else {
      const uint64_t wide = std::bit_cast<uint64_t>(size) - (uint64_t{1023 - 15} << 52);
      bits = sign | static_cast<uint16_t>((wide + (uint64_t{1} << 41) - 1 + ((wide >> 42) & 1)) >> 42);
    }
  }

  explicit operator float() const {
    const uint32_t size = bits & 0x7fffU;
    const float value = size < 0x400     ? static_cast<float>(size) * 0x1p-24F
                        : size >= 0x7c00 ? std::bit_cast<float>(0x7f800000U | (size << 13))
                                         : std::bit_cast<float>((size << 13) + ((127U - 15) << 23));
    return (bits & 0x8000) != 0 ? -value : value;
  }
};

// The upper half of a float32, for storage.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;

  // Rounds to nearest, ties to even.
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? wide >> 16 | 0x40 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }

  explicit BFloat16(double value) : BFloat16(rounded_to_odd(value)) {}

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

 private:
  // The last bit says whether any was dropped, so a second rounding gives what a single one would.
  static float rounded_to_odd(double value) {
    const auto nearest = static_cast<float>(value);
    if (nearest == value || std::isnan(value)) return nearest;
    const uint32_t truncated =
        std::bit_cast<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(value) ? 1 : 0);
    return std::bit_cast<float>(truncated | 1);
  }
};

}  // namespace graven
