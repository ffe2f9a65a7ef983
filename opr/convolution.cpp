#include "opr/convolution.h"

#include "opr/backward.h"
#include "opr/trait_helpers.h"

namespace graven::opr {
namespace {

TensorType convolved(const schema::ConvolutionParam& param, const TensorType& x, const TensorType& w) {
  require_float(x, "the input");
  require_rank(x, 3, 5, "the input");
  require_rank(w, x.rank(), x.rank(), "the weight");
  const Window window(param);
  window.check(x.rank() - 2);

  const size_t channel = channel_axis(param.format, x.rank());
  require(param.groups >= 1, "it has {} groups", param.groups);
  const Dim expected = w.shape[channel] * param.groups;
  require(may_equal(x.shape[channel], expected), "input has {} channels, weight expects {}", x.shape[channel],
          expected);
  require(!w.shape[0].is_constant() || w.shape[0].value() % param.groups == 0,
          "{} output channels do not divide into {} groups", w.shape[0], param.groups);

  TensorType y = x;
  y.shape[channel] = w.shape[0];
  for (size_t spatial = 0; spatial < x.rank() - 2; ++spatial) {
    const size_t axis = first_spatial_axis(param.format) + spatial;
    y.shape[axis] = window_positions(window, spatial, x.shape[axis], w.shape[axis]);
  }
  return y;
}

// The smallest input that `convolved` takes to dy. With a Same pad mode it is the largest.
TensorType unconvolved(const schema::ConvolutionParam& param, const TensorType& w, const TensorType& dy) {
  require_rank(dy, 3, 5, "dy");
  require_rank(w, dy.rank(), dy.rank(), "the weight");
  const Window window(param);
  window.check(dy.rank() - 2);
  TensorType x = dy;
  const size_t channel = channel_axis(param.format, x.rank());
  x.shape[channel] = w.shape[channel] * param.groups;
  for (size_t spatial = 0; spatial < x.rank() - 2; ++spatial) {
    const size_t axis = first_spatial_axis(param.format) + spatial;
    const Dim span = (w.shape[axis] - 1) * window.dilation(spatial) + 1;
    const Dim last_pixel = window.pad_mode == PadMode::Explicit
                               ? span - window.pad_begin(spatial) - window.pad_end(spatial)
                               : window.stride(spatial);
    x.shape[axis] = (dy.shape[axis] - 1) * window.stride(spatial) + last_pixel;
  }
  return x;
}

}  // namespace

TensorTypes Convolution::infer(const Param& param, const Operands& in) {
  require_same_dtype(in);
  require_no_activation(param.activation);
  return {convolved(param, in[0], in[1])};
}

double Convolution::multiply_adds(const Param& /*param*/, const TensorDescs& in, const TensorDesc& out) {
  return each_times_filter(out, in[1]);
}

TensorTypes ConvBias::infer(const Param& param, const Operands& in) {
  require_same_dtype(in);
  const TensorType y = convolved(param, in[0], in[1]);
  if (in.size() > 2) {
    require_rank(in[2], y.rank(), y.rank(), "bias");
    require_broadcasts_to(in[2], y.shape, "bias");
  }
  if (in.size() > 3) require_shape(in[3], y.shape, "z");
  return {y};
}

bool ConvBias::rectifies(const Param& param) {
  return is_rectifier(param.activation);
}

double ConvBias::multiply_adds(const Param& /*param*/, const TensorDescs& in, const TensorDesc& out) {
  return each_times_filter(out, in[1]);
}

TensorTypes ConvolutionBackwardData::infer(const Param& param, const Operands& in) {
  require_same_dtype(in);
  require_no_activation(param.activation);
  const TensorType x = in.size() == 3 ? in[2] : unconvolved(param, in[0], in[1]);
  require_shape(in[1], convolved(param, x, in[0]).shape, "dy");
  return {x};
}

double ConvolutionBackwardData::multiply_adds(const Param& /*param*/, const TensorDescs& in,
                                              const TensorDesc& /*out*/) {
  return each_times_filter(in[1], in[0]);
}

TensorTypes ConvolutionBackwardFilter::infer(const Param& param, const Operands& in) {
  require_same_dtype(in);
  require_no_activation(param.activation);
  require_shape(in[1], convolved(param, in[0], in[2]).shape, "dy");
  return {in[2]};
}

double ConvolutionBackwardFilter::multiply_adds(const Param& /*param*/, const TensorDescs& in,
                                                const TensorDesc& out) {
  return each_times_filter(in[1], out);
}

TensorTypes Convolution3D::infer(const Param& param, const Operands& in) {
  require_rank(in[1], 5, 5, "the weight");
  return Convolution::infer(param, in);
}

TensorTypes Convolution3DBackwardData::infer(const Param& param, const Operands& in) {
  require_rank(in[1], 5, 5, "dy");
  return ConvolutionBackwardData::infer(param, in);
}

TensorTypes Convolution3DBackwardFilter::infer(const Param& param, const Operands& in) {
  require_rank(in[1], 5, 5, "dy");
  return ConvolutionBackwardFilter::infer(param, in);
}

TensorTypes BatchConvBias::infer(const Param& param, const Operands& in) {
  require_rank(in[0], 4, 4, "the input");
  require_rank(in[1], 5, 5, "the weight");
  require(may_equal(in[1].shape[0], in[0].shape[0]), "it has {} filters for {} samples", in[1].shape[0],
          in[0].shape[0]);
  Operands one_filter = in;
  one_filter.types[1].shape.erase(one_filter.types[1].shape.begin());
  return ConvBias::infer(param, one_filter);
}

TensorTypes MaskConvolution::infer(const Param& param, const Operands& in) {
  require_rank(in[0], 4, 4, "the input");
  require(param.format == Format::NCHW, "it takes NCHW only");
  require(!is_float(in[2].dtype), "the mask is {}, but must hold integers", in[2].dtype);
  const TensorType y = forward_types<Convolution>(param, in, {0, 1})[0];
  require_shape(in[2], {y.shape[2], y.shape[3]}, "the mask");
  return {y};
}

Var convolution(Var x, Var w, const Convolution::Param& param) {
  return apply<Convolution>(param, {x, w});
}

Var conv_bias(const Vars& inputs, const ConvBias::Param& param) {
  return apply<ConvBias>(param, inputs);
}

Var convolution_backward_data(Var w, Var dy, Var x, const Convolution::Param& param) {
  return apply<ConvolutionBackwardData>(param, x ? Vars{w, dy, x} : Vars{w, dy});
}

Var convolution_backward_filter(Var x, Var dy, Var w, const Convolution::Param& param) {
  return apply<ConvolutionBackwardFilter>(param, {x, dy, w});
}

}  // namespace graven::opr
