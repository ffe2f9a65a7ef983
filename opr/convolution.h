#pragma once

#include "graph/graph.h"
#include "schema/convolution.h"

namespace graven::opr {

// From (x, w), over 1 to 3 spatial axes. w is (OC, C/G, ...) in NCHW and (OC, ..., C/G) in NHWC.
struct Convolution {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "Convolution";
  static constexpr InputCounts input_counts{2};
  static constexpr Traits traits{.layout = LayoutTrait::ChannelsLast, .precision = PrecisionTrait::Gemm};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
};

// activation(Convolution(x, w) + bias + z) from (x, w, [bias, [z]]). bias has the result's rank and
// broadcasts to it; z has its shape.
struct ConvBias {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "ConvBias";
  static constexpr InputCounts input_counts{2, 3, 4};
  static constexpr Traits traits{.layout = LayoutTrait::ChannelsLast, .precision = PrecisionTrait::Gemm};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
  static bool rectifies(const Param& param);
};

// The gradient of Convolution to x, from (w, dy, [x]). x gives only its shape; without it the result is the
// smallest that fits, which makes this a transposed convolution.
struct ConvolutionBackwardData {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "ConvolutionBackwardData";
  static constexpr InputCounts input_counts{2, 3};
  static constexpr Traits traits{.layout = LayoutTrait::ChannelsLast, .precision = PrecisionTrait::Gemm};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
};

// The gradient of Convolution to w, from (x, dy, w). w gives only its shape.
struct ConvolutionBackwardFilter {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "ConvolutionBackwardFilter";
  static constexpr InputCounts input_counts{3};
  static constexpr Traits traits{.layout = LayoutTrait::ChannelsLast};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
};

// Convolution over exactly three spatial axes.
struct Convolution3D {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "Convolution3D";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// ConvolutionBackwardData over exactly three spatial axes.
struct Convolution3DBackwardData {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "Convolution3DBackwardData";
  static constexpr InputCounts input_counts{2, 3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// ConvolutionBackwardFilter over exactly three spatial axes.
struct Convolution3DBackwardFilter {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "Convolution3DBackwardFilter";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// ConvBias over two spatial axes, with a filter per sample: w has the batch as a first axis.
struct BatchConvBias {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "BatchConvBias";
  static constexpr InputCounts input_counts{2, 3, 4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, w, mask) in NCHW: Convolution where the integer mask (OH, OW) is not 0, and 0 elsewhere.
struct MaskConvolution {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "MaskConvolution";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using ConvolutionOperators =
    TypeList<Convolution, ConvBias, ConvolutionBackwardData, ConvolutionBackwardFilter, Convolution3D,
             Convolution3DBackwardData, Convolution3DBackwardFilter, BatchConvBias, MaskConvolution>;

Var convolution(Var x, Var w, const Convolution::Param& param = {});
Var conv_bias(const Vars& inputs, const ConvBias::Param& param = {});
// x may be empty.
Var convolution_backward_data(Var w, Var dy, Var x, const Convolution::Param& param = {});
Var convolution_backward_filter(Var x, Var dy, Var w, const Convolution::Param& param = {});

}  // namespace graven::opr
