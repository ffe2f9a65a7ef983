#include "opr/matmul.h"

#include "opr/checks.h"
#include "opr/trait_helpers.h"

namespace graven::opr {

TensorTypes MatMul::infer(const Param& param, const Operands& in) {
  require_same_dtype(in);
  require_rank(in[0], 2, kMaxRank, "a");
  require_rank(in[1], 2, kMaxRank, "b");
  require(in[0].dtype != DType::Bool, "it does not take bool");
  if (!is_float(in[0].dtype)) require_no_activation(param.activation);

  Dims a = in[0].shape;
  Dims b = in[1].shape;
  if (param.transpose_a) std::swap(a.end()[-2], a.end()[-1]);
  if (param.transpose_b) std::swap(b.end()[-2], b.end()[-1]);
  require(may_equal(a.end()[-1], b.end()[-2]), "cannot multiply {} by {}", a, b);
  Dims shape = broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.insert(shape.end(), {a.end()[-2], b.end()[-1]});

  if (in.size() > 2) require_broadcasts_to(in[2], shape, "bias");
  if (in.size() > 3) require_shape(in[3], shape, "z");
  return {{in[0].dtype, shape}};
}

bool MatMul::rectifies(const Param& param) {
  return is_rectifier(param.activation);
}

double MatMul::multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out) {
  const int64_t k = in[0].shape.end()[param.transpose_a ? -2 : -1];
  return static_cast<double>(out.count()) * static_cast<double>(k);
}

Var matmul(Var a, Var b, const MatMul::Param& param) {
  return apply<MatMul>(param, {a, b});
}

}  // namespace graven::opr
