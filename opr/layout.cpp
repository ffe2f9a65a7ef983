#include "opr/layout.h"

#include <algorithm>

#include "opr/checks.h"

namespace graven::opr {
namespace {

std::vector<bool> mark_axes(const Axes& axes, size_t rank) {
  std::vector<bool> marked(rank);
  for (int64_t axis : axes) {
    require(!marked[normalize_axis(axis, rank)], "axis {} is listed twice", axis);
    marked[normalize_axis(axis, rank)] = true;
  }
  return marked;
}

}  // namespace

TensorTypes Reshape::infer(const Param&, const Operands& in) {
  require(may_equal(product(in[0].shape), product(in.dims)), "cannot reshape {} to {}", in[0].shape, in.dims);
  return {{in[0].dtype, in.dims}};
}

TensorTypes Truncate::infer(const Param&, const Operands& in) {
  require_rank(in[0], 1, kMaxRank, "x");
  require(in[1] == TensorType{DType::Int64, {}}, "the count is {}, but must be an int64 scalar", in[1]);
  require(in.dims.size() == 1, "it needs one symbol");
  require(!provably_less(in[0].shape[0], in.dims[0]), "cannot keep {} of {} rows", in.dims[0],
          in[0].shape[0]);
  TensorType result = in[0];
  result.shape[0] = in.dims[0];
  return {result};
}

TensorTypes Transpose::infer(const Param& param, const Operands& in) {
  require(std::ranges::is_permutation(param.permutation, all_axes(in[0].rank())),
          "{} is not a permutation of the axes of {}", to_dims(param.permutation), in[0]);
  return {{in[0].dtype, permuted(in[0].shape, param.permutation)}};
}

TensorTypes Concat::infer(const Param& param, const Operands& in) {
  require_same_dtype(in);
  const size_t joined = normalize_axis(param.axis, in[0].rank());
  TensorType result = in[0];
  for (const TensorType& part : std::span(in.types).subspan(1)) {
    require_rank(part, result.rank(), result.rank(), "an input");
    for (size_t axis = 0; axis < result.rank(); ++axis) {
      Dim& extent = result.shape[axis];
      require(axis == joined || may_equal(extent, part.shape[axis]),
              "shapes {} and {} differ outside axis {}", in[0].shape, part.shape, joined);
      extent = axis == joined ? extent + part.shape[axis] : unify(extent, part.shape[axis]);
    }
  }
  return {result};
}

TensorTypes Cast::infer(const Param& param, const Operands& in) {
  return {{param.dtype, in[0].shape}};
}

TensorTypes BitCast::infer(const Param& param, const Operands& in) {
  require(size_of(param.dtype) == size_of(in[0].dtype) && param.dtype != DType::Bool &&
              in[0].dtype != DType::Bool,
          "the bits of {} cannot be read as {}", in[0].dtype, param.dtype);
  return {{param.dtype, in[0].shape}};
}

TensorTypes StopGradient::infer(const Param&, const Operands& in) {
  return {in[0]};
}

Var reshape(Var x, Dims shape) {
  if (const auto rest = std::ranges::find(shape, Dim(-1)); rest != shape.end()) {
    require(std::ranges::count(shape, Dim(-1)) == 1, "the shape {} has more than one -1", shape);
    *rest = 1;
    *rest = floor_div(product(x.shape()), product(shape));
  }
  return shape == x.shape() ? x : apply<Reshape>({}, {x}, std::move(shape));
}

Var transpose(Var x, Axes permutation) {
  return permutation == all_axes(x.rank()) ? x
                                           : apply<Transpose>({.permutation = std::move(permutation)}, {x});
}

Var cast(Var x, DType dtype) {
  return x.dtype() == dtype ? x : apply<Cast>({.dtype = dtype}, {x});
}

Var stop_gradient(Var x) {
  return apply<StopGradient>({}, {x});
}

Var truncate(Var x, Var count, Dim symbol) {
  return apply<Truncate>({}, {x, count}, {symbol});
}

Var concat(const Vars& parts, int64_t axis) {
  require(!parts.empty(), "Concat needs an input");
  return apply<Concat>({.axis = normalize_axis(axis, parts[0].rank())}, parts);
}

Var unsqueeze(Var x, const Axes& axes) {
  Dims shape;
  auto next = x.shape().begin();
  for (bool inserted : mark_axes(axes, x.rank() + axes.size())) shape.push_back(inserted ? Dim(1) : *next++);
  return reshape(x, std::move(shape));
}

Var squeeze(Var x, const Axes& axes) {
  const std::vector<bool> removed = mark_axes(axes, x.rank());
  Dims shape;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    require(!removed[axis] || may_equal(x.shape()[axis], 1), "cannot squeeze axis {} of {}", axis, x.type());
    if (!removed[axis]) shape.push_back(x.shape()[axis]);
  }
  return reshape(x, std::move(shape));
}

Var with_rank(Var x, size_t rank) {
  return rank > x.rank() ? unsqueeze(x, all_axes(rank - x.rank())) : x;
}

}  // namespace graven::opr
