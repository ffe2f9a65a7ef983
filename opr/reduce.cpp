#include "opr/reduce.h"

#include <algorithm>

namespace graven::opr {

TensorTypes Reduce::infer(const Param& param, const Operands& in) {
  require(std::ranges::includes(all_axes(in[0].rank()), param.axes) && std::ranges::is_sorted(param.axes),
          "{} are not distinct ascending axes of {}", to_dims(param.axes), in[0]);
  require(in[0].dtype != DType::Bool || param.mode == schema::ReduceMode::Max ||
              param.mode == schema::ReduceMode::Min,
          "{} does not take bool", EnumNameReduceMode(param.mode));
  Dims shape;
  for (int64_t axis : all_axes(in[0].rank())) {
    if (!std::ranges::binary_search(param.axes, axis)) {
      shape.push_back(in[0].shape[axis]);
    } else if (param.keep_dims) {
      shape.emplace_back(1);
    }
  }
  return {{in[0].dtype, shape}};
}

Var reduce(schema::ReduceMode mode, Var x, Axes axes, bool keep_dims) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  std::ranges::sort(axes);
  return apply<Reduce>({.mode = mode, .axes = std::move(axes), .keep_dims = keep_dims}, {x});
}

}  // namespace graven::opr
