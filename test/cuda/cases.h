#pragma once

#include <algorithm>
#include <array>

#include "opr/convolution.h"
#include "test/support/algorithms.h"
#include "test/support/gpu.h"

namespace graven::test::cuda {

using schema::ActivationKind;
using schema::Format;
using Names = std::set<std::string>;

inline constexpr std::array kShortFloats{DType::Float16, DType::BFloat16, DType::Float32};
inline constexpr DType kFloats[] = {DType::Float16, DType::Float32, DType::Float64};

struct Case {
  Shape x, w;  // NHWC
  opr::ConvBias::Param param;
};

inline Shape in_format(Shape nhwc, Format format) {
  if (format == Format::NCHW) std::rotate(nhwc.begin() + 1, nhwc.end() - 1, nhwc.end());
  return nhwc;
}

inline Names check_forward(Case c, DType dtype, Format format = Format::NHWC,
                           ActivationKind kind = ActivationKind::Relu) {
  c.param.format = format;
  Fixture f(dtype);
  const Var x = f.input(in_format(c.x, format));
  const Var w = f.weight(in_format(c.w, format));
  const Shape y = to_shape(opr::convolution(x, w, c.param).shape()).value();
  Shape channels(y.size(), 1);
  channels.back() = c.w[0];
  const Var bias = f.weight(in_format(channels, format));
  c.param.activation = {kind, -0.5, 0.75};
  Names ran = check_on_gpu(f, opr::conv_bias({x, w, bias}, c.param));
  ran.merge(check_on_gpu(f, opr::conv_bias({x, w, bias, f.input(y)}, c.param)));
  return ran;
}

}  // namespace graven::test::cuda
