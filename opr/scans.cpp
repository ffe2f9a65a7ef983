#include "opr/scans.h"

#include "opr/checks.h"

namespace graven::opr {
namespace {

void require_shared(Dim heads, Dim fewer) {
  require(fewer != 0 && may_equal(floor_div(heads, fewer) * fewer, heads), "{} heads cannot share {}", heads,
          fewer);
}

}  // namespace

TensorTypes LogCumSumExp::infer(const Param& param, const Operands& in) {
  require_float(in[0], "the input");
  normalize_axis(param.axis, in[0].rank());
  return {in[0]};
}

TensorTypes LinearAttention::infer(const Param& param, const Operands& in) {
  const DType dtype = in[0].dtype;
  require(dtype == DType::Float32 || dtype == DType::Float64, "it takes float32 or float64, not {}", dtype);
  require_same_dtype(in);
  for (const TensorType& type : std::span(in.types).first(5)) require_rank(type, 4, 4, "an input");
  const Dims& q = in[0].shape;
  const Dim key_heads = in[1].shape[2];
  const Dims& v = in[2].shape;
  const Dims state{q[0], v[2], q[3], v[3]};
  require_shape(in[1], {q[0], q[1], key_heads, q[3]}, "k");
  require_shape(in[2], {q[0], q[1], v[2], v[3]}, "v");
  require_shape(in[3], state, "the state");
  require_shape(in[4], {q[0], q[1], v[2], may_equal(in[4].shape[3], 1) ? in[4].shape[3] : q[3]}, "decay");
  if (in.size() == 6) require_shape(in[5], {q[0], q[1], v[2]}, "beta");
  const Dim heads = max(q[2], v[2]);
  require_shared(heads, q[2]);
  require_shared(heads, v[2]);
  require_shared(v[2], key_heads);
  return {{dtype, {q[0], q[1], heads, v[3]}},
          {dtype, state},
          {dtype, {q[0], param.keeps_states ? q[1] : 0, v[2], q[3], v[3]}}};
}

}  // namespace graven::opr
