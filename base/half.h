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

}  // namespace graven
