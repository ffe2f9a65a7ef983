#pragma once

#include <cmath>
#include <numbers>

#include "base/type_list.h"
#include "dnn/math/philox.h"

// Each item is one block of the generator, which gives four float32 or two float64 numbers.
namespace graven::dnn::portable {

struct Draws {
  int64_t count;
  int per_item;

  template <class Io>
  GRAVEN_HOST_DEVICE static math::RandomBits bits(const Io& io, int64_t item) {
    return math::philox(io.integer(0, 0), item, io.integer(0, 1));
  }
  template <class Real>
  GRAVEN_HOST_DEVICE Real uniform(const math::RandomBits& block, int index) const {
    return per_item == 4 ? block.uniform_float(index) : static_cast<Real>(block.uniform_double(index));
  }
};

struct Random : Draws {
  bool is_normal;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const math::RandomBits block = bits(io, item);
    for (int index = 0; index < per_item; index += 2) {
      Real first = uniform<Real>(block, index);
      Real second = uniform<Real>(block, index + 1);
      if (is_normal) {  // The Box-Muller transform.
        const Real radius = std::sqrt(-2 * std::log(1 - first));
        const Real angle = Real(2 * std::numbers::pi) * second;
        first = radius * std::cos(angle);
        second = radius * std::sin(angle);
      }
      const int64_t at = item * per_item + index;
      if (at < count) io.store(0, at, first);
      if (at + 1 < count) io.store(0, at + 1, second);
    }
  }
};

struct Dropout : Draws {
  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const math::RandomBits block = bits(io, item);
    const Real ratio = io.load(2, 0);
    const Real scale = ratio < 1 ? 1 / (1 - ratio) : 0;
    for (int index = 0; index < per_item && item * per_item + index < count; ++index) {
      const int64_t at = item * per_item + index;
      const bool is_kept = uniform<Real>(block, index) >= ratio;
      io.store(0, at, io.load(1, at) * (scale * static_cast<Real>(is_kept)));
      static_cast<bool*>(io.outputs[1].data)[at] = is_kept;
    }
  }
};

using RandomFunctors = TypeList<Random, Dropout>;

}  // namespace graven::dnn::portable
