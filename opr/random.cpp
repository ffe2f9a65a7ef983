#include "opr/random.h"

#include "opr/checks.h"

namespace graven::opr {
namespace {

void check_draw(const TensorType& key, DType dtype) {
  require(key.dtype == DType::Int64, "the key is {}, but must be int64", key.dtype);
  require_shape(key, {2}, "the key");
  require(dtype == DType::Float32 || dtype == DType::Float64, "it needs float32 or float64, not {}", dtype);
}

}  // namespace

TensorTypes Random::infer(const Param& param, const Operands& in) {
  check_draw(in[0], param.dtype);
  return {{param.dtype, in.dims}};
}

TensorTypes Dropout::infer(const Param&, const Operands& in) {
  const TensorType& x = in[1];
  check_draw(in[0], x.dtype);
  require(in[2].dtype == x.dtype, "it mixes {} and {}", x.dtype, in[2].dtype);
  require_rank(in[2], 0, 0, "the ratio");
  return {x, {DType::Bool, x.shape}};
}

Var random_key(Graph& graph, uint64_t sequence) {
  return graph.add<RandomKey>({.sequence = sequence}, {}).output();
}

Var random(Var key, const Random::Param& param, Dims shape) {
  return apply<Random>(param, {key}, std::move(shape));
}

}  // namespace graven::opr
