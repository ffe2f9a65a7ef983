#include "opr/normalization.h"

#include "opr/backward.h"
#include "opr/layout.h"

namespace graven::opr {
namespace {

// No values have no mean, and one has no unbiased variance. The NaN would stay in the running statistics.
void require_enough_values(const TensorType& x, const TensorType& gamma, int64_t least) {
  if (product(gamma.shape) == 0) return;
  Dim count = 1;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (gamma.shape[axis] == 1) count = count * x.shape[axis];
  }
  // A symbolic extent of gamma may yet turn out as 1, and add its axis to the count.
  if (!to_shape(gamma.shape) || !count.is_constant()) return;
  require(count.value() >= least, "training needs {} or more values per channel, but x is {}, which has {}",
          least, x, count);
}

}  // namespace

TensorTypes BatchNorm::infer(const Param& param, const Operands& in) {
  const TensorType& x = in[0];
  const TensorType& gamma = in[1];
  require_float(x, "x");
  require_float(gamma, "gamma");
  require_rank(gamma, x.rank(), x.rank(), "gamma");
  require_broadcasts_to(gamma, x.shape, "gamma");
  for (const TensorType& other : std::span(in.types).subspan(2)) {
    require(other.dtype == gamma.dtype, "its parameters mix {} and {}", gamma.dtype, other.dtype);
    require_shape(other, gamma.shape, "beta, mean or variance");
  }
  if (param.mode == schema::BatchNormMode::Inference) {
    require(in.size() == 5, "inference needs the running mean and variance");
    return {x};
  }
  require_enough_values(x, gamma, in.size() == 5 ? 2 : 1);
  TensorTypes outputs(in.size(), gamma);
  outputs[0] = x;
  return outputs;
}

TensorTypes LayerNorm::infer(const Param& param, const Operands& in) {
  const TensorType& x = in[0];
  require_float(x, "x");
  require_same_dtype(in);
  require(param.normalized_axes >= 1 && param.normalized_axes <= x.rank(), "cannot normalise {} axes of {}",
          param.normalized_axes, x);
  const auto split = x.shape.end() - param.normalized_axes;
  for (const TensorType& affine : std::span(in.types).subspan(1))
    require_shape(affine, {split, x.shape.end()}, "gamma or beta");
  const TensorType statistic{accumulator_of(x.dtype), {x.shape.begin(), split}};
  return {x, statistic, statistic};
}

TensorTypes Softmax::infer(const Param& param, const Operands& in) {
  require_float(in[0], "the input");
  normalize_axis(param.axis, in[0].rank());
  return {in[0]};
}

TensorTypes BatchNormBackward::infer(const Param& param, const Operands& in) {
  const TensorTypes forward = forward_types<BatchNorm>(param, in, {0, 4, 4});
  require_type(in[1], forward[0], "dy");
  require_type(in[2], forward[1], "the mean");
  require_type(in[3], forward[2], "1 / deviation");
  return {in[4], in[4], in[0]};
}

TensorTypes LayerNormBackward::infer(const Param& param, const Operands& in) {
  const bool is_affine = in.size() == 5;
  const TensorTypes forward =
      is_affine ? forward_types<LayerNorm>(param, in, {1, 2, 2}) : forward_types<LayerNorm>(param, in, {1});
  require_type(in[0], forward[0], "dy");
  for (const TensorType& statistic : std::span(in.types).last(2))
    require_type(statistic, forward[1], "a statistic");
  return is_affine ? TensorTypes{in[1], in[2], in[2]} : TensorTypes{in[1]};
}

TensorTypes SoftmaxBackward::infer(const Param& param, const Operands& in) {
  const TensorTypes forward = forward_types<Softmax>(param, in, {0});
  require_type(in[1], forward[0], "dy");
  return {in[0]};
}

Vars batch_norm(Vars inputs, const BatchNorm::Param& param) {
  require(!inputs.empty(), "BatchNorm needs an input");
  const size_t rank = inputs[0].rank();
  for (Var& input : std::span(inputs).subspan(1)) {
    if (input.rank() == 1 && rank > 1) input = per_channel(input, rank);
  }
  return apply<BatchNorm>(param, std::move(inputs)).node->outputs();
}

Vars layer_norm(const Vars& inputs, const LayerNorm::Param& param) {
  return apply<LayerNorm>(param, inputs).node->outputs();
}

Var softmax(Var x, int64_t axis) {
  return apply<Softmax>({.axis = normalize_axis(axis, x.rank())}, {x});
}

Var log_softmax(Var x, int64_t axis) {
  return apply<Softmax>({.axis = normalize_axis(axis, x.rank()), .log = true}, {x});
}

Var per_channel(Var vector, size_t rank) {
  require(vector.rank() == 1 && rank >= 2, "{} cannot be per channel in a tensor of rank {}", vector.type(),
          rank);
  Dims shape(rank, 1);
  shape[1] = vector.shape()[0];
  return reshape(vector, std::move(shape));
}

}  // namespace graven::opr
