#include "opr/recurrence.h"

#include "opr/checks.h"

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
  return {{gates.dtype, {steps, batch, size}}, {gates.dtype, state}};
}

}  // namespace graven::opr
