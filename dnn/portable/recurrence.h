#pragma once

#include "base/type_list.h"
#include "dnn/portable/activation.h"
#include "schema/recurrence.h"

namespace graven::dnn::portable {

// One phase of one step. Each item is one cell of one sample.
// The workspace holds, per sample, planes of `size` cells.
struct Recurrence {
  using Cell = schema::RecurrentCell;
  static constexpr int kMostGates = 4;

  // What the gates of one cell add up.
  template <class Real>
  struct Terms {
    Real given[kMostGates], product[kMostGates], extra[kMostGates];

    GRAVEN_HOST_DEVICE Real sum(int g) const { return given[g] + product[g]; }
  };

  enum class Phase { Start, Reset, Update };
  enum Input { Gates, Weights, State, Lengths, Extra };
  // One plane of products follows per gate.
  enum Plane { Hidden, Memory, ResetHidden, Products, PlaneCount = Products + kMostGates };

  Cell cell;
  int64_t steps, batch, size, gates;
  Activation gate, candidate, output;
  double clip;
  bool couple_forget, has_extra;

  Phase phase = Phase::Start;
  int64_t step = 0;

  template <class Io>
  GRAVEN_HOST_DEVICE auto* plane(const Io& io, int64_t sample, int64_t which) const {
    return io.template scratch<typename Io::Real>() + (sample * PlaneCount + which) * size;
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t sample = item / size;
    const int64_t z = item % size;
    const int states = cell == Cell::Lstm ? 2 : 1;
    if (phase == Phase::Start) {
      io.check(io.integer(Lengths, sample), steps + 1);
      for (int s = 0; s < states; ++s) plane(io, sample, s)[z] = io.load(State, s * batch * size + item);
    } else {
      const bool is_active = step < io.integer(Lengths, sample);
      if (is_active || phase == Phase::Reset) advance(io, sample, z);
      if (phase == Phase::Reset) return;
      io.store(0, step * batch * size + item, is_active ? plane(io, sample, Hidden)[z] : 0);
      if (states == 2) io.store(2, step * batch * size + item, plane(io, sample, Memory)[z]);
    }
    for (int s = 0; s < states; ++s) io.store(1, s * batch * size + item, plane(io, sample, s)[z]);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void advance(const Io& io, int64_t sample, int64_t z) const {
    auto terms = given_terms(io, step * batch + sample, z);
    for (int g = 0; g < kMostGates; ++g)
      terms.product[g] = g < gates ? plane(io, sample, Products + g)[z] : 0;
    auto& hidden = plane(io, sample, Hidden)[z];
    if (phase == Phase::Reset) {
      plane(io, sample, ResetHidden)[z] = reset_gate(terms) * hidden;
    } else {
      update(terms, hidden, plane(io, sample, Memory)[z]);
    }
  }

  // All but the products. A moment is one step of one sample.
  template <class Io>
  GRAVEN_HOST_DEVICE auto given_terms(const Io& io, int64_t moment, int64_t z) const {
    const int extras = !has_extra ? 0 : cell == Cell::Lstm ? 3 : 1;
    Terms<typename Io::Real> terms{};
    for (int g = 0; g < kMostGates; ++g) {
      if (g < gates) terms.given[g] = io.load(Gates, (moment * gates + g) * size + z);
      if (g < extras) terms.extra[g] = io.load(Extra, g * size + z);
    }
    return terms;
  }

  template <class Real>
  GRAVEN_HOST_DEVICE Real bounded(Real x) const {
    return clip > 0 ? math::clip<Real>(x, Real(-clip), Real(clip)) : x;
  }

  template <class Real>
  GRAVEN_HOST_DEVICE Real reset_gate(const Terms<Real>& terms) const {
    return gate(bounded(terms.sum(1)));
  }

  template <class Real>
  GRAVEN_HOST_DEVICE void update(const Terms<Real>& terms, Real& hidden, Real& memory) const {
    if (cell == Cell::Simple) {
      hidden = candidate(bounded(terms.sum(0)));
    } else if (cell == Cell::Lstm) {
      const auto peeping = [&](int g) {
        return gate(bounded(terms.sum(g) + (has_extra ? terms.extra[g] * memory : 0)));
      };
      const Real admitted = peeping(0);
      memory =
          (couple_forget ? 1 - admitted : peeping(2)) * memory + admitted * candidate(bounded(terms.sum(3)));
      hidden = peeping(1) * output(memory);
    } else {
      const Real proposed = candidate(bounded(
          cell == Cell::Gru ? terms.sum(2)
                            : terms.given[2] + reset_gate(terms) * (terms.product[2] + terms.extra[0])));
      const Real kept = gate(bounded(terms.sum(0)));
      hidden = (1 - kept) * proposed + kept * hidden;
    }
  }
};

// Likewise, from the last step to the first. The planes hold gradients.
struct RecurrenceBackward {
  enum class Phase { Start, Retreat, Reset, Finish };
  enum Input { Slopes, Weights, Lengths, Dy, DState };
  // The hidden state's gradient is Carried + ViaWeights. One plane follows per product with the weights.
  enum Plane { Carried, Memory, ViaWeights, ResetHidden, Products, PlaneCount = Products + 4 };

  schema::RecurrentCell cell;
  int64_t steps, batch, size, gates, slopes;

  Phase phase = Phase::Start;
  int64_t step = 0;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t sample = item / size;
    const int64_t z = item % size;
    auto* planes = io.template scratch<typename Io::Real>() + sample * PlaneCount * size + z;
    const bool is_lstm = cell == schema::RecurrentCell::Lstm;
    if (phase == Phase::Start) {
      io.check(io.integer(Lengths, sample), steps + 1);
      planes[Carried * size] = io.load(DState, item);
      planes[ViaWeights * size] = 0;
      if (is_lstm) planes[Memory * size] = io.load(DState, batch * size + item);
    } else if (phase == Phase::Finish) {
      io.store(1, item, planes[Carried * size] + planes[ViaWeights * size]);
      if (is_lstm) io.store(1, batch * size + item, planes[Memory * size]);
    } else {
      retreat(io, step * batch + sample, z, step < io.integer(Lengths, sample), planes);
    }
  }

  template <class Io, class Real>
  GRAVEN_HOST_DEVICE void retreat(const Io& io, int64_t moment, int64_t z, bool is_active,
                                  Real* planes) const {
    using Cell = schema::RecurrentCell;
    const auto slope = [&](int which) { return io.load(Slopes, (moment * slopes + which) * size + z); };
    const auto give = [&](int gate, Real gradient) {
      planes[(Products + gate) * size] = gradient;
      io.store(0, (moment * gates + gate) * size + z, gradient);
    };
    Real& carried = planes[Carried * size];
    if (phase == Phase::Reset) {
      if (!is_active) return;
      give(1, slope(1) * planes[ResetHidden * size]);
      carried += slope(4) * planes[ResetHidden * size];
      return;
    }
    carried += planes[ViaWeights * size];
    if (!is_active) {
      for (int gate = 0; gate < gates; ++gate) give(gate, 0);
      return;
    }
    const Real dh = carried + io.load(Dy, moment * size + z);
    if (cell == Cell::Lstm) {
      const Real dc = planes[Memory * size] + slope(4) * dh;
      for (int gate = 0; gate < 4; ++gate) give(gate, slope(gate) * (gate == 1 ? dh : dc));
      planes[Memory * size] = slope(5) * dc;
    } else {
      for (int gate = 0; gate < gates; ++gate) give(gate, slope(gate) * dh);
      if (cell == Cell::GruResetAfter) planes[(Products + 2) * size] *= slope(4);
    }
    carried = gates == 3 ? slope(3) * dh : 0;
  }
};

using RecurrenceFunctors = TypeList<Recurrence, RecurrenceBackward>;

}  // namespace graven::dnn::portable
