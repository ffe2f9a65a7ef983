#include "opr/rnn.h"

#include "opr/backward.h"

namespace graven::opr {
namespace {

// The reserve holds, for every layer and step, the states and an LSTM's gates.
TensorTypes stacked(const schema::RNNParam& param, const Operands& in, bool is_lstm) {
  require_same_dtype(in);
  require_float(in[0], "x");
  require_rank(in[0], 3, 3, "x");
  require(param.num_layers >= 1 && param.num_layers <= 1 << 10 && param.hidden_size >= 1,
          "it has {} layers of {} cells", param.num_layers, param.hidden_size);
  const auto [steps, batch, features] = std::tie(in[0].shape[0], in[0].shape[1], in[0].shape[2]);
  const Dim layers = param.num_layers;
  const Dim directions = param.bidirectional ? 2 : 1;
  const Dim size = param.hidden_size;
  const Dim columns = features + (layers - 1) * directions * size + layers * (size + (param.bias ? 2 : 0));
  const Dim weights = directions * size * (is_lstm ? 4 : 1) * columns;
  require(may_equal(product(in.types.back().shape), weights), "w is {}, but must have {} elements",
          in.types.back(), weights);

  TensorTypes outputs{{in[0].dtype, {steps, batch, directions * size}}};
  for (const TensorType& state : std::span(in.types).subspan(1, in.size() - 2)) {
    outputs.push_back({in[0].dtype, {layers * directions, batch, size}});
    require_shape(state, outputs.back().shape, "a state");
  }
  outputs.push_back({in[0].dtype, {layers, is_lstm ? 6 : 1, steps, batch, directions * size}});
  return outputs;
}

// The inputs are x, y, the states, dy, the gradients of the states, w and the reserve.
TensorTypes unstacked(const Operands& in, const TensorTypes& forward) {
  const size_t states = forward.size() - 2;
  require_type(in[1], forward[0], "y");
  require_type(in.types.back(), forward.back(), "the reserve");
  for (size_t index = 0; index <= states; ++index)
    require_type(in[2 + states + index], forward[index], "a gradient");
  TensorTypes outputs(2 + states, forward[1]);
  outputs.front() = in[0];
  outputs.back() = in.types.end()[-2];
  return outputs;
}

}  // namespace

TensorTypes RNN::infer(const Param& param, const Operands& in) {
  return stacked(param, in, false);
}

TensorTypes RNNBackward::infer(const Param& param, const Operands& in) {
  return unstacked(in, forward_types<RNN>(param, in, {0, 2, 5}));
}

TensorTypes LSTM::infer(const Param& param, const Operands& in) {
  require(param.nonlinearity == schema::Nonlinearity::Tanh, "its nonlinearity is always Tanh");
  return stacked(param, in, true);
}

TensorTypes LSTMBackward::infer(const Param& param, const Operands& in) {
  return unstacked(in, forward_types<LSTM>(param, in, {0, 2, 3, 7}));
}

}  // namespace graven::opr
