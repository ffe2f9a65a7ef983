#include "opr/linear_algebra.h"

#include "opr/checks.h"

namespace graven::opr {

TensorTypes Determinant::infer(const Param&, const Operands& in) {
  require_float(in[0], "the input");
  require_rank(in[0], 2, kMaxRank, "the input");
  const Dims& shape = in[0].shape;
  require(may_equal(shape.end()[-2], shape.back()), "the matrices of {} are not square", in[0]);
  return {{in[0].dtype, {shape.begin(), shape.end() - 2}}};
}

TensorTypes GroupedMatMul::infer(const Param& param, const Operands& in) {
  require_float(in[0], "x");
  require(in[1].dtype == in[0].dtype, "it mixes {} and {}", in[0].dtype, in[1].dtype);
  require(is_integer(in[2].dtype), "the groups are {}, but must be integers", in[2].dtype);
  require_rank(in[0], 2, 2, "x");
  require_rank(in[1], 3, 3, "w");
  require_rank(in[2], 2, 2, "the groups");
  const Dims& w = in[1].shape;
  require_shape(in[0], {in[2].shape[0], w[param.transpose_b ? 2 : 1]}, "x");
  return {
      {in[0].dtype, {unify(in[0].shape[0], in[2].shape[0]), in[2].shape[1], w[param.transpose_b ? 1 : 2]}}};
}

double GroupedMatMul::multiply_adds(const Param&, const TensorDescs& in, const TensorDesc& out) {
  return static_cast<double>(out.count()) * static_cast<double>(in[0].shape[1]);
}

}  // namespace graven::opr
