#include "opr/correlation.h"

#include "opr/backward.h"

namespace graven::opr {

TensorTypes Correlation::infer(const Param& param, const Operands& in) {
  require_float(in[0], "a");
  require_rank(in[0], 4, 4, "a");
  require_type(in[1], in[0], "b");
  for (int64_t value : {param.kernel_size, param.stride1, param.stride2})
    require(value >= 1 && value <= 1 << 20, "its kernel_size or a stride is {}", value);
  for (int64_t value : {param.max_displacement, param.pad_size})
    require(value >= 0 && value <= 1 << 20, "its max_displacement or pad_size is {}", value);
  const int64_t shifts = 2 * (param.max_displacement / param.stride2) + 1;
  TensorType y = in[0];
  y.shape[1] = shifts * shifts;
  for (Dim& extent : std::span(y.shape).subspan(2)) {
    const Dim centers = extent + 2 * (param.pad_size - param.max_displacement - (param.kernel_size - 1) / 2);
    require(!provably_less(centers, 1), "its window and displacement do not fit in {}", in[0]);
    extent = ceil_div(centers, Dim(param.stride1));
  }
  return {y};
}

TensorTypes CorrelationBackwardData1::infer(const Param& param, const Operands& in) {
  require_type(in[0], forward_types<Correlation>(param, in, {1, 2})[0], "dy");
  return {in[1]};
}

}  // namespace graven::opr
