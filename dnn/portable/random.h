#pragma once

#include <cmath>

#include "base/type_list.h"
#include "dnn/math/philox.h"

namespace graven::dnn::portable {

// Each item is one block of the generator, which gives four float32 or two float64 numbers.
struct Random {
  int64_t count;
  int per_item;
  bool is_normal;

  // In [0, 1), with no more bits than the output holds.
  template <class Real>
  GRAVEN_HOST_DEVICE Real uniform(const math::RandomBits& bits, int index) const {
    return per_item == 4 ? static_cast<Real>(bits.words[index] >> 8) * Real(0x1p-24)
                         : static_cast<Real>(bits.pair(index) >> 11) * Real(0x1p-53);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const math::RandomBits bits = math::philox(io.integer(0, 0), item, io.integer(0, 1));
    for (int index = 0; index < per_item; index += 2) {
      Real first = uniform<Real>(bits, index);
      Real second = uniform<Real>(bits, index + 1);
      if (is_normal) {  // The Box-Muller transform.
        const Real radius = std::sqrt(-2 * std::log(1 - first));
        const Real angle = Real(6.283185307179586477) * second;
        first = radius * std::cos(angle);
        second = radius * std::sin(angle);
      }
      const int64_t at = item * per_item + index;
      if (at < count) io.store(0, at, first);
      if (at + 1 < count) io.store(0, at + 1, second);
    }
  }
};

using RandomFunctors = TypeList<Random>;

}  // namespace graven::dnn::portable
