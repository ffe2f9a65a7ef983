#pragma once

#include <cstdint>
#include <string_view>

#include "base/memory.h"

namespace graven {

// XXH3, 64 bits. The file format stores these.
uint64_t checksum(Bytes bytes);

inline uint64_t checksum(std::string_view text) {
  return checksum(std::as_bytes(std::span(text)));
}

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15U + value;
  return mixed ^ (mixed >> 29);
}

}  // namespace graven
