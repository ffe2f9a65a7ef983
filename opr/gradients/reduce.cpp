#include <algorithm>

#include "opr/gradients/rules.h"
#include "opr/selection.h"

namespace graven::opr {
namespace {

using schema::ReduceMode;

// Applies `along_last` with the reduced axes moved to the end and taken as one.
template <class AlongLast>
Var on_reduced_lines(Var x, const Axes& axes, AlongLast along_last) {
  Axes order;
  std::ranges::set_difference(all_axes(x.rank()), axes, std::back_inserter(order));
  const Dims lines{product(permuted(x.shape(), order)), product(permuted(x.shape(), axes))};
  order.insert(order.end(), axes.begin(), axes.end());
  const Var moved = transpose(x, order);
  return transpose(reshape(along_last(reshape(moved, lines)), moved.shape()), inverse_permutation(order));
}

// Dividing the product by an element would fail at 0.
Var products_of_others(Var lines) {
  const auto running = [&](bool reverse) {
    return apply<Cumulative>({.axis = 1, .product = true, .exclusive = true, .reverse = reverse}, {lines});
  };
  return running(false) * running(true);
}

Vars reduced(const Node& node, const Vars& dy) {
  const auto& param = *node.as<Reduce>();
  const Var x = node.inputs[0];
  const Var kept = param.keep_dims ? dy[0] : unsqueeze(dy[0], param.axes);
  switch (param.mode) {
    case ReduceMode::Sum: return {broadcast_to(kept, x.shape())};
    case ReduceMode::Mean: {
      // float16 cannot hold a large count.
      const DType wide = is_narrow_float(x.dtype()) ? DType::Float32 : x.dtype();
      const Var count = dim_values(x.graph(), {product(permuted(x.shape(), param.axes))}, {}, wide);
      return {broadcast_to(cast(cast(kept, wide) / count, x.dtype()), x.shape())};
    }
    case ReduceMode::Product: return {kept * on_reduced_lines(x, param.axes, products_of_others)};
    default: break;
  }
  const auto is_first_extreme = [&](Var lines) {
    const Var first = top_k(lines, 1, 1, param.mode == ReduceMode::Max)[1];
    return elemwise(ElemwiseMode::Equal, {iota(x.graph(), lines.shape()[1]), first});
  };
  return {where(on_reduced_lines(x, param.axes, is_first_extreme), kept, 0.0)};
}

Vars accumulated(const Node& node, const Vars& dy) {
  const Cumulative::Param& param = *node.as<Cumulative>();
  const auto sums_back = [&](Var terms) {
    return apply<Cumulative>({.axis = param.axis, .exclusive = param.exclusive, .reverse = !param.reverse},
                             {terms});
  };
  if (!param.product) return {sums_back(dy[0])};

  // Dividing by an element fails at 0. Only the first 0 has a gradient: that of the product with a 1 in its
  // place.
  const Var x = node.inputs[0];
  const Var is_zero = elemwise(ElemwiseMode::Equal, {x, 0.0});
  const Var zeros =
      apply<Cumulative>({.axis = param.axis, .reverse = param.reverse}, {cast(is_zero, DType::Int64)});
  const Var is_first = elemwise(ElemwiseMode::And, {is_zero, elemwise(ElemwiseMode::Equal, {zeros, 1.0})});
  return {where(is_first, sums_back(dy[0] * apply<Cumulative>(param, {where(is_first, 1.0, x)})),
                sums_back(dy[0] * node.output()) / where(is_zero, 1.0, x))};
}

}  // namespace

GradientRules reduce_gradients() {
  return {{Reduce::name, reduced}, {Cumulative::name, accumulated}};
}

}  // namespace graven::opr
