#include "opr/recurrence.h"

#include "opr/backward.h"

namespace graven::opr {

using schema::RecurrentCell;

int64_t gate_count(RecurrentCell cell) {
  if (cell == RecurrentCell::Simple) return 1;
  return cell == RecurrentCell::Lstm ? 4 : 3;
}

TensorTypes Recurrence::infer(const Param& param, const Operands& in) {
  const TensorType& gates = in[0];
  require_float(gates, "the input");
  require_rank(gates, 3, 3, "the input");
  require_rank(in[1], 2, 2, "the weight");
  for (size_t index = 1; index < in.size(); ++index) {
    require(index == 3 || in[index].dtype == gates.dtype, "its inputs mix {} and {}", gates.dtype,
            in[index].dtype);
  }
  require(is_integer(in[3].dtype), "the lengths are {}, but must be integers", in[3].dtype);
  require(param.clip >= 0, "its clip is {}", param.clip);

  const bool is_lstm = param.cell == RecurrentCell::Lstm;
  const Dim steps = gates.shape[0];
  const Dim batch = gates.shape[1];
  const Dim size = in[1].shape[1];
  const Dim columns = size * gate_count(param.cell);
  const Dims state{is_lstm ? 2 : 1, batch, size};
  require_shape(gates, {steps, batch, columns}, "the input");
  require_shape(in[1], {columns, size}, "the weight");
  require_shape(in[2], state, "the state");
  require_shape(in[3], {batch}, "the tensor of lengths");
  if (in.size() == 5) {
    require(is_lstm || param.cell == RecurrentCell::GruResetAfter, "this cell takes no fifth input");
    require_shape(in[4], {is_lstm ? 3 * size : size}, "the fifth input");
  }
  TensorTypes outputs{{gates.dtype, {steps, batch, size}}, {gates.dtype, state}};
  if (is_lstm) outputs.push_back(outputs[0]);
  return outputs;
}

TensorTypes RecurrenceBackward::infer(const Param& param, const Operands& in) {
  require_rank(in[3], 3, 3, "dy");
  const int64_t gates = gate_count(param.cell);
  const auto with_planes = [&](int64_t planes) {
    return TensorType{in[3].dtype, {in[3].shape[0], in[3].shape[1], in[3].shape[2] * planes}};
  };
  require_type(in[0], with_planes(gates == 1 ? 1 : gates + 2), "the tensor of slopes");
  Operands forward = in;
  forward.types[0] = with_planes(gates);
  require_type(in[3], forward_types<Recurrence>(param, forward, {0, 1, 4, 2})[0], "dy");
  return {forward[0], in[4]};
}

}  // namespace graven::opr
