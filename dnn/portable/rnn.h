#pragma once

#include "base/type_list.h"
#include "dnn/math/elemwise.h"

namespace graven::dnn::portable {

// One phase of one layer of an RNN or LSTM, for both directions.
//
// The reserve is (layers, planes, T, B, directions * Z). Going backwards, the workspace holds the gradients
// of this layer's gates, (T, B, directions, gates * Z), of its result, and of its memory.
struct RecurrentLayer {
  enum class Phase {
    Step,       // An item per (sample, direction, unit). The step after the last gives the final state.
    StepBack,   // Likewise, down to step -1, which gives the gradient of the initial state.
    ToInput,    // Per element of the layer's input.
    ToWeights,  // Per weight of the layer.
  };
  enum Plane { Hidden, Memory, Gates };
  enum Gate { Admit, Forget, Propose, Reveal };

  Phase phase;
  bool is_lstm, has_bias;
  schema::ActivationKind nonlinearity;
  int64_t steps, batch, directions, size, layers;
  int64_t layer, features, first_weight;
  int64_t step;

  GRAVEN_HOST_DEVICE bool is_backward() const { return phase != Phase::Step; }
  GRAVEN_HOST_DEVICE int states() const { return is_lstm ? 2 : 1; }
  GRAVEN_HOST_DEVICE int64_t rows() const { return (is_lstm ? 4 : 1) * size; }
  GRAVEN_HOST_DEVICE int64_t width() const { return directions * size; }
  GRAVEN_HOST_DEVICE int64_t direction_weights() const {
    return rows() * (features + size + (has_bias ? 2 : 0));
  }
  GRAVEN_HOST_DEVICE int64_t time(int64_t direction, int64_t at) const {
    return direction == 0 ? at : steps - 1 - at;
  }

  struct Place {
    int64_t sample, direction, unit;
  };

  GRAVEN_HOST_DEVICE int64_t in_sequence(const Place& p, int64_t at) const {
    return (time(p.direction, at) * batch + p.sample) * width() + p.direction * size + p.unit;
  }
  GRAVEN_HOST_DEVICE int64_t in_state(const Place& p) const {
    return ((layer * directions + p.direction) * batch + p.sample) * size + p.unit;
  }
  GRAVEN_HOST_DEVICE int64_t plane_start(int64_t of_layer, int plane) const {
    return (of_layer * (is_lstm ? 6 : 1) + plane) * steps * batch * width();
  }

  template <class Io>
  GRAVEN_HOST_DEVICE auto reserved(const Io& io, int64_t at) const {
    return is_backward() ? io.load(4 + 2 * states(), at) : io.stored(1 + states(), at);
  }
  // A state or gate after a step; after step -1 it is the initial state.
  template <class Io>
  GRAVEN_HOST_DEVICE auto after(const Io& io, int plane, const Place& p, int64_t at) const {
    if (at < 0) return io.load((is_backward() ? 2 : 1) + plane, in_state(p));
    return reserved(io, plane_start(layer, plane) + in_sequence(p, at));
  }
  template <class Io>
  GRAVEN_HOST_DEVICE auto input(const Io& io, int64_t at) const {
    return layer == 0 ? io.load(0, at) : reserved(io, plane_start(layer - 1, Hidden) + at);
  }
  template <class Io>
  GRAVEN_HOST_DEVICE auto weight(const Io& io, int64_t direction, int64_t at) const {
    return io.load(is_backward() ? 3 + 2 * states() : 1 + states(),
                   first_weight + direction * direction_weights() + at);
  }
  template <class Io>
  GRAVEN_HOST_DEVICE auto* gate_gradients(const Io& io, int64_t moment, int64_t direction) const {
    return io.template scratch<typename Io::Real>() + (moment * directions + direction) * rows();
  }
  template <class Io>
  GRAVEN_HOST_DEVICE auto* result_gradients(const Io& io) const {
    return gate_gradients(io, steps * batch, 0);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    if (phase == Phase::ToInput) return to_input(io, item);
    if (phase == Phase::ToWeights) return to_weight(io, item);
    const Place p{item / width(), item / size % directions, item % size};
    if (phase == Phase::Step) return advance(io, p);
    retreat(io, p, result_gradients(io)[steps * batch * width() + item]);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE auto gate_sum(const Io& io, const Place& p, int gate) const {
    const int64_t row = gate * size + p.unit;
    const int64_t x = (time(p.direction, step) * batch + p.sample) * features;
    const int64_t bias = rows() * (features + size) + row;
    typename Io::Real sum =
        has_bias ? weight(io, p.direction, bias) + weight(io, p.direction, bias + rows()) : 0;
    for (int64_t i = 0; i < features; ++i)
      sum += input(io, x + i) * weight(io, p.direction, row * features + i);
    for (int64_t k = 0; k < size; ++k)
      sum += after(io, Hidden, {p.sample, p.direction, k}, step - 1) *
             weight(io, p.direction, rows() * features + row * size + k);
    return sum;
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void advance(const Io& io, const Place& p) const {
    using Real = typename Io::Real;
    using Kind = schema::ActivationKind;
    if (step == steps) {
      for (int s = 0; s < states(); ++s) io.store(1 + s, in_state(p), after(io, s, p, step - 1));
      return;
    }
    const auto keep = [&](int plane, Real value) {
      io.store(1 + states(), plane_start(layer, plane) + in_sequence(p, step), value);
      return value;
    };
    Real gates[4] = {};
    for (int g = 0; g < (is_lstm ? 4 : 1); ++g) {
      gates[g] = math::activate<Real>(!is_lstm || g == Propose ? nonlinearity : Kind::Sigmoid,
                                      gate_sum(io, p, g), 0, 0);
      if (is_lstm) keep(Gates + g, gates[g]);
    }
    Real hidden = gates[0];
    if (is_lstm)
      hidden = gates[Reveal] * std::tanh(keep(Memory, gates[Forget] * after(io, Memory, p, step - 1) +
                                                          gates[Admit] * gates[Propose]));
    keep(Hidden, hidden);
    if (layer == layers - 1) io.store(0, in_sequence(p, step), hidden);
  }

  template <class Io, class Real>
  GRAVEN_HOST_DEVICE void retreat(const Io& io, const Place& p, Real& dc) const {
    const int dy = 2 + states();
    const auto gradients = [&](int64_t at) {
      return gate_gradients(io, time(p.direction, at) * batch + p.sample, p.direction);
    };
    Real dh = 0;
    if (step == steps - 1) {
      dh = io.load(dy + 1, in_state(p));
      dc = is_lstm ? io.load(dy + 2, in_state(p)) : 0;
    } else {
      const Real* later = gradients(step + 1);
      for (int64_t row = 0; row < rows(); ++row)
        dh += later[row] * weight(io, p.direction, rows() * features + row * size + p.unit);
    }
    if (step < 0) {
      for (int s = 0; s < states(); ++s) io.store(1 + s, in_state(p), s == Hidden ? dh : dc);
      return;
    }
    dh +=
        layer == layers - 1 ? io.load(dy, in_sequence(p, step)) : result_gradients(io)[in_sequence(p, step)];
    Real* dv = gradients(step) + p.unit;
    if (!is_lstm) {
      const Real h = after(io, Hidden, p, step);
      const bool is_off = nonlinearity == schema::ActivationKind::Relu && !(h > 0);
      *dv = is_off ? 0 : nonlinearity == schema::ActivationKind::Tanh ? dh * (1 - h * h) : dh;
      return;
    }
    Real gate[4];
    for (int g = 0; g < 4; ++g) gate[g] = after(io, Gates + g, p, step);
    const Real shown = std::tanh(after(io, Memory, p, step));
    dc += dh * gate[Reveal] * (1 - shown * shown);
    const Real into[4] = {dc * gate[Propose], dc * after(io, Memory, p, step - 1), dc * gate[Admit],
                          dh * shown};
    for (int g = 0; g < 4; ++g)
      dv[g * size] = into[g] * (g == Propose ? 1 - gate[g] * gate[g] : gate[g] * (1 - gate[g]));
    dc *= gate[Forget];
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void to_input(const Io& io, int64_t item) const {
    typename Io::Real sum = 0;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const auto* dv = gate_gradients(io, item / features, direction);
      for (int64_t row = 0; row < rows(); ++row)
        sum += dv[row] * weight(io, direction, row * features + item % features);
    }
    if (layer == 0) return io.store(0, item, sum);
    result_gradients(io)[item] = sum;
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void to_weight(const Io& io, int64_t item) const {
    const int64_t direction = item / direction_weights();
    const int64_t of_input = item % direction_weights();
    const int64_t of_state = of_input - rows() * features;
    const int64_t of_bias = of_state - rows() * size;
    const int64_t row = of_state < 0 ? of_input / features : of_bias < 0 ? of_state / size : of_bias % rows();
    typename Io::Real sum = 0;
    for (int64_t at = 0; at < steps; ++at) {
      for (int64_t sample = 0; sample < batch; ++sample) {
        const int64_t moment = time(direction, at) * batch + sample;
        const auto factor = of_state < 0  ? input(io, moment * features + of_input % features)
                            : of_bias < 0 ? after(io, Hidden, {sample, direction, of_state % size}, at - 1)
                                          : 1;
        sum += gate_gradients(io, moment, direction)[row] * factor;
      }
    }
    io.store(1 + states(), first_weight + item, sum);
  }
};

using RnnFunctors = TypeList<RecurrentLayer>;

}  // namespace graven::dnn::portable
