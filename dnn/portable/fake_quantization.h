#pragma once

#include "base/type_list.h"
#include "dnn/math/elemwise.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::portable {

// Each item is one element of x.
struct FakeQuantization {
  enum class Kind { Fixed, Threshold, LearnedStep };

  Kind kind;
  bool is_backward;
  double qmin, qmax;
  Indexer parameter_at[3];

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int x = is_backward ? 1 : 0;
    const auto parameter = [&](int which) { return io.load(x + 1 + which, parameter_at[which](item)); };
    const Real scale = kind == Kind::Threshold ? std::exp2(parameter(0)) : parameter(0);
    const Real zero = kind == Kind::Threshold ? 0 : parameter(1);
    const Real ratio = io.load(x, item) / scale;
    const Real position = (kind == Kind::Fixed ? std::nearbyint(ratio) : ratio) + zero;
    const Real clipped = math::clip<Real>(position, Real(qmin), Real(qmax));
    const Real level = kind == Kind::Fixed ? clipped : std::nearbyint(clipped);
    if (!is_backward) return io.store(0, item, (level - zero) * scale);

    const Real dy = io.load(0, item);
    const bool inside = std::fabs(position - clipped) <= Real(kind == Kind::Threshold ? 0.5 : 0);
    io.store(0, item, inside ? dy : 0);
    if (kind == Kind::Fixed) return;
    const Real factor = kind == Kind::Threshold ? scale * Real(0.69314718055994530942) : parameter(2);
    io.store(1, item, dy * factor * (inside ? level - position : level));
  }
};

using FakeQuantizationFunctors = TypeList<FakeQuantization>;

}  // namespace graven::dnn::portable
