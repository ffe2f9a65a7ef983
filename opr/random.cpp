#include "opr/random.h"

#include "opr/checks.h"

namespace graven::opr {

TensorTypes Random::infer(const Param& param, const Operands& in) {
  require(in[0].dtype == DType::Int64, "the key is {}, but must be int64", in[0].dtype);
  require_shape(in[0], {2}, "the key");
  require(param.dtype == DType::Float32 || param.dtype == DType::Float64,
          "it gives float32 or float64, not {}", param.dtype);
  return {{param.dtype, in.dims}};
}

Var random(Graph& graph, const Random::Param& param, Dims shape, uint64_t sequence) {
  return apply<Random>(param, {graph.add<RandomKey>({.sequence = sequence}, {}).output()}, std::move(shape));
}

}  // namespace graven::opr
