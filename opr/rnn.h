#pragma once

#include "graph/graph.h"
#include "schema/rnn.h"

// Stacks of recurrent layers, as PyTorch has them. x is (T, B, I), and a state is (layers * directions, B,
// Z). w holds, flat, for each layer and direction: the weights of the input, those of the state, and their
// biases. An LSTM's gates are input, forget, candidate, output.
namespace graven::opr {

// From (x, hx, w): y, hy, and a reserve for RNNBackward.
struct RNN {
  using Param = schema::RNNParam;
  static constexpr std::string_view name = "RNN";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx, dhx and dw from (x, y, hx, dy, dhy, w, reserve).
struct RNNBackward {
  using Param = schema::RNNParam;
  static constexpr std::string_view name = "RNNBackward";
  static constexpr InputCounts input_counts{7};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, hx, cx, w): y, hy, cy, and a reserve for LSTMBackward.
struct LSTM {
  using Param = schema::RNNParam;
  static constexpr std::string_view name = "LSTM";
  static constexpr InputCounts input_counts{4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx, dhx, dcx and dw from (x, y, hx, cx, dy, dhy, dcy, w, reserve).
struct LSTMBackward {
  using Param = schema::RNNParam;
  static constexpr std::string_view name = "LSTMBackward";
  static constexpr InputCounts input_counts{9};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using RnnOperators = TypeList<RNN, RNNBackward, LSTM, LSTMBackward>;

}  // namespace graven::opr
