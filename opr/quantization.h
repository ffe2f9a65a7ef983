#pragma once

#include "base/quantization.h"
#include "graph/graph.h"
#include "schema/quantization.h"
#include "schema/tensor.h"

// Operators on 8-bit tensors, signed or not. Halves round to even, results saturate, and NaN becomes the
// lowest value. schema/quantization.fbs gives the steps that the Quantized ones share.
namespace graven::opr {

// round(x / scale) + zero point, from (x, scale, zero point). Both broadcast to x, and the zero point gives
// the type.
struct Quantize {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Quantize";
  static constexpr InputCounts input_counts{3};
  static constexpr Traits traits{.layout = LayoutTrait::Follows};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// (x - zero point) * scale in float32, from (x, scale, zero point).
struct Dequantize {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Dequantize";
  static constexpr InputCounts input_counts{3};
  static constexpr Traits traits{.layout = LayoutTrait::Follows};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, w, w_scale, bias, [z]). w is int8 without a zero point; w_scale and the int32 bias have one entry
// per output channel. The sum is Convolution(x - its zero point, w) + bias, and its scale that of x times
// w_scale.
struct QuantizedConvBias {
  using Param = schema::QuantizedParam;
  static constexpr std::string_view name = "QuantizedConvBias";
  static constexpr InputCounts input_counts{4, 5};
  static constexpr Traits traits{.layout = LayoutTrait::ChannelsLast, .images = 2, .residual = 4};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
  static schema::Format& format_of(Param& param) { return param.convolution->format; }
};

// Likewise with a filter per sample, as in BatchConvBias.
struct QuantizedBatchConvBias {
  using Param = schema::QuantizedParam;
  static constexpr std::string_view name = "QuantizedBatchConvBias";
  static constexpr InputCounts input_counts{4, 5};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
};

// Likewise for MatMul, whose columns are the channels. x cannot be transposed.
struct QuantizedMatMul {
  using Param = schema::QuantizedParam;
  static constexpr std::string_view name = "QuantizedMatMul";
  static constexpr InputCounts input_counts{4, 5};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
};

// From (x, [z]), of one shape. The sum is x - its zero point, so without z this moves x to another scale and
// zero point.
struct QuantizedAdd {
  using Param = schema::QuantizedParam;
  static constexpr std::string_view name = "QuantizedAdd";
  static constexpr InputCounts input_counts{1, 2};
  static constexpr Traits traits{.layout = LayoutTrait::Follows};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// An average, from (x, [z]): the sum of a window, with the scale of x over the divisor. A maximum needs no
// scale, and is Pooling on the integers.
struct QuantizedPooling {
  using Param = schema::QuantizedParam;
  static constexpr std::string_view name = "QuantizedPooling";
  static constexpr InputCounts input_counts{1, 2};
  static constexpr Traits traits{.layout = LayoutTrait::ChannelsLast};
  static TensorTypes infer(const Param& param, const Operands& in);
  static schema::Format& format_of(Param& param) { return param.pooling->format; }
};

using QuantizationOperators = TypeList<Quantize, Dequantize, QuantizedConvBias, QuantizedBatchConvBias,
                                       QuantizedMatMul, QuantizedAdd, QuantizedPooling>;

// Integers with their meaning. The scale and the zero point broadcast to them: one per tensor, or per
// channel.
struct QuantizedTensor {
  Var integers, scale, zero_point;
};

QuantizedTensor quantize(Var x, Var scale, Var zero_point);
QuantizedTensor quantize(Var x, schema::Quantization quantization, DType dtype = DType::Int8);
QuantizedTensor with_levels(Var integers, schema::Quantization quantization);
Var dequantize(const QuantizedTensor& x);

// For the param that a QuantizedParam holds.
template <ParamObject P>
std::unique_ptr<P> boxed(P param) {
  return std::make_unique<P>(std::move(param));
}

// Whether this is a quantisation that a Quantized operator takes for a tensor of that type.
bool is_valid(schema::Quantization quantization, DType dtype);

}  // namespace graven::opr
