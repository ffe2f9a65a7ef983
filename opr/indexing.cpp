#include "opr/indexing.h"

#include "opr/checks.h"

namespace graven::opr {
namespace {

void require_indices(const TensorType& type) {
  require(type.dtype == DType::Int32 || type.dtype == DType::Int64,
          "the indices are {}, but must be int32 or int64", type.dtype);
}

TensorType picked_by_tuples(const TensorType& x, const TensorType& indices, int64_t batch_axes) {
  require_indices(indices);
  require(batch_axes >= 0 && batch_axes < std::ssize(indices.shape),
          "the indices {} cannot have {} batch axes", indices, batch_axes);
  const int64_t depth = indices.shape.back().value();
  require(depth >= 0 && depth <= std::ssize(x.shape) - batch_axes, "tuples of {} cannot index {}", depth, x);
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    require(may_equal(x.shape[axis], indices.shape[axis]), "{} and the indices {} differ along batch axis {}",
            x, indices, axis);
  }
  Dims shape(indices.shape.begin(), indices.shape.end() - 1);
  shape.insert(shape.end(), x.shape.begin() + batch_axes + depth, x.shape.end());
  return {x.dtype, shape};
}

TensorType picked_by_elements(const TensorType& x, const TensorType& indices, int64_t along) {
  require_indices(indices);
  require_rank(indices, x.rank(), x.rank(), "the tensor of indices");
  along = normalize_axis(along, x.rank());
  for (int64_t axis : all_axes(x.rank())) {
    require(axis == along || !provably_less(x.shape[axis], indices.shape[axis]),
            "the indices {} reach beyond {} along axis {}", indices, x, axis);
  }
  return {x.dtype, indices.shape};
}

TensorTypes updated(const Operands& in, const TensorType& picked) {
  require(in[2].dtype == picked.dtype, "the updates are {}, but x is {}", in[2].dtype, picked.dtype);
  require_shape(in[2], picked.shape, "the tensor of updates");
  return {in[0]};
}

}  // namespace

TensorTypes Gather::infer(const Param& param, const Operands& in) {
  require_indices(in[1]);
  Dims shape = in[0].shape;
  const auto place = shape.erase(shape.begin() + normalize_axis(param.axis, shape.size()));
  shape.insert(place, in[1].shape.begin(), in[1].shape.end());
  return {{in[0].dtype, shape}};
}

TensorTypes GatherND::infer(const Param& param, const Operands& in) {
  return {picked_by_tuples(in[0], in[1], param.batch_axes)};
}

TensorTypes GatherElements::infer(const Param& param, const Operands& in) {
  return {picked_by_elements(in[0], in[1], param.axis)};
}

TensorTypes ScatterND::infer(const Param&, const Operands& in) {
  return updated(in, picked_by_tuples(in[0], in[1], 0));
}

TensorTypes ScatterElements::infer(const Param& param, const Operands& in) {
  return updated(in, picked_by_elements(in[0], in[1], param.axis));
}

Var gather(Var x, Var indices, int64_t axis) {
  return apply<Gather>({.axis = normalize_axis(axis, x.rank())}, {x, indices});
}

Var gather_elements(Var x, Var indices, int64_t axis) {
  return apply<GatherElements>({.axis = normalize_axis(axis, x.rank())}, {x, indices});
}

}  // namespace graven::opr
