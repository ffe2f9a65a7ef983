#pragma once

#include "dnn/portable/activation.h"
#include "schema/recurrence.h"

namespace graven::dnn::portable {

// One phase of one step. Each item is one cell of one sample, except in Multiply, where it is one column.
// The workspace holds, per sample, planes of `size` cells.
struct Recurrence {
  enum class Phase { Start, Multiply, Reset, Update };
  enum Input { Gates, Weights, State, Lengths, Extra };
  // One plane of products follows per gate.
  enum Plane { Hidden, Memory, ResetHidden, Products, PlaneCount = Products + 4 };

  schema::RecurrentCell cell;
  int64_t steps, batch, size, gates;
  Activation gate, candidate, output;
  double clip;
  bool couple_forget, has_extra;

  Phase phase = Phase::Start;
  int64_t step = 0;
  // What Multiply computes, and from which plane.
  int64_t first_gate = 0, gate_count = 0;
  Plane source = Hidden;

  template <class Io>
  GRAVEN_HOST_DEVICE auto* plane(const Io& io, int64_t sample, int64_t which) const {
    return io.template scratch<typename Io::Real>() + (sample * PlaneCount + which) * size;
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    if (phase == Phase::Multiply) return multiply(io, item / (gate_count * size), item % (gate_count * size));
    const int64_t sample = item / size;
    const int64_t z = item % size;
    const int states = cell == schema::RecurrentCell::Lstm ? 2 : 1;
    if (phase == Phase::Start) {
      io.check(io.integer(Lengths, sample), steps + 1);
      for (int s = 0; s < states; ++s) plane(io, sample, s)[z] = io.load(State, s * batch * size + item);
    } else {
      const bool is_active = step < io.integer(Lengths, sample);
      if (is_active || phase == Phase::Reset) advance(io, sample, z);
      if (phase == Phase::Reset) return;
      io.store(0, step * batch * size + item, is_active ? plane(io, sample, Hidden)[z] : 0);
    }
    for (int s = 0; s < states; ++s) io.store(1, s * batch * size + item, plane(io, sample, s)[z]);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void multiply(const Io& io, int64_t sample, int64_t column) const {
    column += first_gate * size;
    const auto* state = plane(io, sample, source);
    typename Io::Real sum = 0;
    for (int64_t k = 0; k < size; ++k) sum += state[k] * io.load(Weights, column * size + k);
    plane(io, sample, Products)[column] = sum;
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void advance(const Io& io, int64_t sample, int64_t z) const {
    using Real = typename Io::Real;
    using Cell = schema::RecurrentCell;
    const auto given = [&](int g) {
      return io.load(Gates, ((step * batch + sample) * gates + g) * size + z);
    };
    const auto product = [&](int g) { return plane(io, sample, Products + g)[z]; };
    const auto extra = [&](int g) { return has_extra ? io.load(Extra, g * size + z) : Real(0); };
    const auto bounded = [&](Real x) { return clip > 0 ? math::clip<Real>(x, Real(-clip), Real(clip)) : x; };
    const auto sum = [&](int g, Real more = 0) { return bounded(given(g) + product(g) + more); };
    Real& hidden = plane(io, sample, Hidden)[z];
    if (phase == Phase::Reset) {
      plane(io, sample, ResetHidden)[z] = gate(sum(1)) * hidden;
    } else if (cell == Cell::Simple) {
      hidden = candidate(sum(0));
    } else if (cell == Cell::Lstm) {
      Real& memory = plane(io, sample, Memory)[z];
      const auto peeping = [&](int g) { return gate(sum(g, has_extra ? extra(g) * memory : 0)); };
      const Real admitted = peeping(0);
      memory = (couple_forget ? 1 - admitted : peeping(2)) * memory + admitted * candidate(sum(3));
      hidden = peeping(1) * output(memory);
    } else {
      const Real proposed =
          candidate(cell == Cell::Gru ? sum(2) : bounded(given(2) + gate(sum(1)) * (product(2) + extra(0))));
      const Real kept = gate(sum(0));
      hidden = (1 - kept) * proposed + kept * hidden;
    }
  }
};

}  // namespace graven::dnn::portable
