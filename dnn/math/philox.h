#pragma once

#include <cstdint>

#include "dnn/math/host_device.h"

namespace graven::dnn::math {

struct RandomBits {
  uint32_t words[4];

  GRAVEN_HOST_DEVICE uint64_t pair(int64_t index) const {
    return uint64_t{words[2 * index + 1]} << 32 | words[2 * index];
  }
  // In [0, 1), with no more bits than the type holds.
  GRAVEN_HOST_DEVICE float uniform_float(int index) const {
    return static_cast<float>(words[index] >> 8) * 0x1p-24F;
  }
  GRAVEN_HOST_DEVICE double uniform_double(int index) const {
    return static_cast<double>(pair(index) >> 11) * 0x1p-53;
  }
};

// Philox4x32-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3". Its counter is (low, high).
GRAVEN_HOST_DEVICE inline RandomBits philox(uint64_t key, uint64_t low, uint64_t high) {
  const auto lower = [](uint64_t bits) { return static_cast<uint32_t>(bits); };
  const auto upper = [](uint64_t bits) { return static_cast<uint32_t>(bits >> 32); };
  RandomBits x{{lower(low), upper(low), lower(high), upper(high)}};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * x.words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * x.words[2];
    x = {{upper(second) ^ x.words[1] ^ (lower(key) + round * 0x9E3779B9), lower(second),
          upper(first) ^ x.words[3] ^ (upper(key) + round * 0xBB67AE85), lower(first)}};
  }
  return x;
}

}  // namespace graven::dnn::math
