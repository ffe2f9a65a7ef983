#include "opr/pooling.h"

#include "opr/backward.h"
#include "opr/source.h"

namespace graven::opr {
namespace {

void check_image(const TensorType& x, size_t spatial_axes) {
  require(spatial_axes >= 1 && spatial_axes <= 3, "it pools over 1 to 3 axes, not {}", spatial_axes);
  require_rank(x, spatial_axes + 2, spatial_axes + 2, "the input");
  require(is_float(x.dtype) || (is_integer(x.dtype) && !is_rare(x.dtype)), "it does not take {}", x.dtype);
}

}  // namespace

TensorTypes Pooling::infer(const Param& param, const Operands& in) {
  check_image(in[0], param.window.size());
  element_count(param.window);
  const Window window(param);
  window.check(param.window.size());
  TensorType y = in[0];
  for (size_t spatial = 0; spatial < param.window.size(); ++spatial) {
    Dim& extent = y.shape[first_spatial_axis(param.format) + spatial];
    extent = window_positions(window, spatial, extent, param.window[spatial], param.ceil_mode);
  }
  return {y};
}

TensorTypes AdaptivePooling::infer(const Param& param, const Operands& in) {
  const Shape out_shape = constant_integers(in, 1, "out_shape");
  check_image(in[0], out_shape.size());
  TensorType y = in[0];
  for (size_t spatial = 0; spatial < out_shape.size(); ++spatial) {
    Dim& extent = y.shape[first_spatial_axis(param.format) + spatial];
    require(extent != 0, "the input {} has an empty spatial axis", in[0]);
    extent = out_shape[spatial];
  }
  return {y};
}

TensorTypes PoolingBackward::infer(const Param& param, const Operands& in) {
  require_float(in[0], "x");
  const TensorTypes forward = forward_types<Pooling>(param, in, {0});
  require_type(in[1], forward[0], "y");
  require_type(in[2], forward[0], "dy");
  return {in[0]};
}

TensorTypes AdaptivePoolingBackward::infer(const Param& param, const Operands& in) {
  require_float(in[0], "x");
  const TensorTypes forward = forward_types<AdaptivePooling>(param, in, {0, 1});
  require_type(in[2], forward[0], "y");
  require_type(in[3], forward[0], "dy");
  return {in[0]};
}

Var pooling(Var x, const Pooling::Param& param) {
  return apply<Pooling>(param, {x});
}

Var adaptive_pooling(Var x, const Shape& out_shape, const AdaptivePooling::Param& param) {
  return apply<AdaptivePooling>(param,
                                {x, constant(x.graph(), Tensor::of({std::ssize(out_shape)}, out_shape))});
}

}  // namespace graven::opr
