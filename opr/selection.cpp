#include "opr/selection.h"

#include "opr/checks.h"

namespace graven::opr {

TensorTypes TopK::infer(const Param& param, const Operands& in) {
  require(in.dims.size() == 1, "it needs one count");
  Dims shape = in[0].shape;
  Dim& extent = shape[normalize_axis(param.axis, shape.size())];
  require(!provably_less(extent, in.dims[0]), "cannot take {} of {} elements", in.dims[0], extent);
  extent = in.dims[0];
  return {{in[0].dtype, shape}, {DType::Int64, shape}};
}

TensorTypes Cumulative::infer(const Param& param, const Operands& in) {
  require(in[0].dtype != DType::Bool, "it does not take bool");
  normalize_axis(param.axis, in[0].rank());
  return {in[0]};
}

TensorTypes NonZero::infer(const Param&, const Operands& in) {
  return {{DType::Int64, {product(in[0].shape), std::ssize(in[0].shape)}}, {DType::Int64, {}}};
}

TensorTypes NonMaxSuppression::infer(const Param&, const Operands& in) {
  require(in.dims.size() == 1, "it needs one extent");
  require_float(in[0], "boxes");
  require_float(in[1], "scores");
  require_rank(in[1], 3, 3, "scores");
  const Dims& scores = in[1].shape;
  require_shape(in[0], {scores[0], scores[2], 4}, "boxes");
  for (const TensorType& scalar : std::span(in.types).subspan(2))
    require_rank(scalar, 0, 0, "a limit or threshold");
  return {{DType::Int64, {scores[0], scores[1], in.dims[0]}}};
}

Vars top_k(Var x, Dim count, int64_t axis, bool largest) {
  return apply<TopK>({.axis = normalize_axis(axis, x.rank()), .largest = largest}, {x}, {count})
      .node->outputs();
}

}  // namespace graven::opr
