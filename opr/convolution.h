#pragma once

#include "graph/graph.h"
#include "schema/convolution.h"

namespace graven::opr {

// From (x, w), over 1 to 3 spatial axes. w is (OC, C/G, ...) in NCHW and (OC, ..., C/G) in NHWC.
struct Convolution {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "Convolution";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// activation(Convolution(x, w) + bias + z) from (x, w, [bias, [z]]). bias has the result's rank and
// broadcasts to it; z has its shape.
struct ConvBias {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "ConvBias";
  static constexpr InputCounts input_counts{2, 3, 4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

Var convolution(Var x, Var w, const Convolution::Param& param = {});
Var conv_bias(const Vars& inputs, const ConvBias::Param& param = {});

}  // namespace graven::opr
