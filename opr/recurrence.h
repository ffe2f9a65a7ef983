#pragma once

#include "graph/graph.h"
#include "schema/recurrence.h"

namespace graven::opr {

// One direction of one recurrent layer: what remains once the inputs have been multiplied by their weights.
// With G gates of Z cells, and S = 2 for an LSTM and else 1, its inputs are
//   gates    (T, B, G * Z), biases included
//   weights  (G * Z, Z), of the state
//   state    (S, B, Z): the hidden state, then an LSTM's memory
//   lengths  (B), integers: a sample's later steps give 0 and leave its state alone
//   [extra]  an LSTM's peepholes (3 * Z), or the bias (Z) that GruResetAfter adds before it resets
// It gives the hidden state of every step, (T, B, Z), the final state, and an LSTM's memory after every step.
struct Recurrence {
  using Param = schema::RecurrenceParam;
  static constexpr std::string_view name = "Recurrence";
  static constexpr InputCounts input_counts{4, 5};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The part of a Recurrence's gradient that must go step by step: dgates and dstate from (slopes, weights,
// lengths, dy, the final state's gradient). slopes is (T, B, P * Z), with these P derivatives for each step:
//   simple  of the hidden state by its gate
//   GRU     of the hidden state by each gate and by the state before, then the value of the reset gate.
//           If that gate acts before the product, its derivative is of the reset state.
//   LSTM    of the memory by each gate, but of the hidden state by the output gate; of the hidden state by
//           the memory; of the memory by the memory before
struct RecurrenceBackward {
  using Param = schema::RecurrenceParam;
  static constexpr std::string_view name = "RecurrenceBackward";
  static constexpr InputCounts input_counts{5};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using RecurrenceOperators = TypeList<Recurrence, RecurrenceBackward>;

int64_t gate_count(schema::RecurrentCell cell);

}  // namespace graven::opr
