#include "opr/movement.h"

#include <algorithm>

#include "opr/checks.h"
#include "opr/layout.h"
#include "opr/source.h"
#include "opr/trait_helpers.h"

namespace graven::opr {
namespace {

void require_two_dims_per_axis(const Operands& in) {
  require(in.dims.size() == 2 * in[0].rank(), "it has {} dims for {}", in.dims.size(), in[0]);
}

}  // namespace

TensorTypes Slice::infer(const Param& param, const Operands& in) {
  const size_t rank = in[0].rank();
  require_two_dims_per_axis(in);
  require(param.steps.size() == rank, "it has {} steps for {}", param.steps.size(), in[0]);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t step = param.steps[axis];
    require(step != 0 && step >= -kMaxElements && step <= kMaxElements, "it has the step {}", step);
    const Dim size = in.dims[rank + axis];
    if (!provably_less(0, size)) continue;
    for (Dim element : {in.dims[axis], in.dims[axis] + (size - 1) * step}) {
      require(!provably_less(element, 0) && !provably_at_most(in[0].shape[axis], element),
              "it reads element {} along axis {} of {}", element, axis, in[0]);
    }
  }
  return {{in[0].dtype, {in.dims.end() - std::ssize(param.steps), in.dims.end()}}};
}

void Slice::permute_axes(Param& param, Dims& dims, const Axes& order) {
  param.steps = permuted(param.steps, order);
  dims = permuted_pair(dims, order);
}

TensorTypes Broadcast::infer(const Param&, const Operands& in) {
  require_broadcasts_to(in[0], in.dims, "the input");
  return {{in[0].dtype, in.dims}};
}

TensorTypes Pad::infer(const Param& param, const Operands& in) {
  require_two_dims_per_axis(in);
  require_same_dtype(in);
  require_rank(in[1], 0, 0, "the value");
  TensorType y = in[0];
  for (size_t axis = 0; axis < y.rank(); ++axis) {
    const Dim before = in.dims[axis];
    const Dim after = in.dims[y.rank() + axis];
    require(!provably_less(before, 0) && !provably_less(after, 0), "its amounts {} are negative", in.dims);
    require(param.mode == schema::BorderMode::Constant || y.shape[axis] != 0 || may_equal(before + after, 0),
            "axis {} of {} has no element to repeat", axis, in[0]);
    y.shape[axis] = y.shape[axis] + before + after;
  }
  return {y};
}

void Pad::permute_axes(Param& /*param*/, Dims& dims, const Axes& order) {
  dims = permuted_pair(dims, order);
}

TensorTypes Iota::infer(const Param& param, const Operands& in) {
  require(in.dims.size() == 1, "it needs one length");
  return {{param.dtype, in.dims}};
}

Var slice(Var x, Dims starts, const Dims& sizes, Shape steps) {
  if (sizes == x.shape() && starts == Dims(x.rank(), 0) && steps == Shape(x.rank(), 1)) return x;
  starts.insert(starts.end(), sizes.begin(), sizes.end());
  return apply<Slice>({.steps = std::move(steps)}, {x}, std::move(starts));
}

Var slice_axis(Var x, int64_t axis, Dim start, Dim size, int64_t step) {
  axis = normalize_axis(axis, x.rank());
  Dims starts(x.rank(), 0);
  Dims sizes = x.shape();
  Shape steps(x.rank(), 1);
  std::tie(starts[axis], sizes[axis], steps[axis]) = std::tie(start, size, step);
  return slice(x, std::move(starts), sizes, std::move(steps));
}

Var broadcast_to(Var x, Dims shape) {
  const Var ranked = with_rank(x, shape.size());
  return ranked.shape() == shape ? ranked : apply<Broadcast>({}, {x}, std::move(shape));
}

Var filled(Graph& graph, DType dtype, double value, const Dims& shape) {
  const std::optional<Shape> known = to_shape(shape);
  const bool is_small = known && element_count(*known) <= kMostFilled;
  return broadcast_to(constant(graph, Tensor::filled({dtype, is_small ? *known : Shape()}, value)), shape);
}

Var pad(Var x, Dims before, const Dims& after, schema::BorderMode mode, Var value) {
  before.insert(before.end(), after.begin(), after.end());
  if (before == Dims(2 * x.rank(), 0)) return x;
  return apply<Pad>({.mode = mode}, {x, value ? value : scalar_like(x, 0)}, std::move(before));
}

Var iota(Graph& graph, Dim length, DType dtype) {
  return graph.add<Iota>({.dtype = dtype}, {}, {length}).output();
}

}  // namespace graven::opr
