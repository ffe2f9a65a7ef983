#pragma once

#include <cstdint>

#include "base/error.h"

// Arithmetic on sizes that a file decides.
namespace graven {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "the size {} + {} overflows", a, b);
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  require(!__builtin_mul_overflow(a, b, &result), "the size {} * {} overflows", a, b);
  return result;
}

}  // namespace graven
