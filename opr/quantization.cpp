#include "opr/quantization.h"

#include "opr/backward.h"
#include "opr/convolution.h"
#include "opr/matmul.h"
#include "opr/pooling.h"
#include "opr/source.h"
#include "opr/trait_helpers.h"

namespace graven::opr {
namespace {

using schema::QuantizedParam;

void require_dtype(const TensorType& type, DType dtype, std::string_view what) {
  require(type.dtype == dtype, "{} is {}, expected {}", what, type.dtype, dtype);
}

void require_byte(DType dtype, std::string_view what) {
  require(is_byte(dtype), "{} is {}, expected int8 or uint8", what, dtype);
}

void require_valid_quantization(schema::Quantization quantization, DType dtype, std::string_view what) {
  require_byte(dtype, what);
  require(is_valid(quantization, dtype),
          "{} has scale {} and zero point {}, but needs a positive scale and a {} zero point", what,
          quantization.scale(), quantization.zero_point(), dtype);
}

void check_scale_and_zero_point(const Operands& in) {
  require_dtype(in[1], DType::Float32, "the scale");
  require_byte(in[2].dtype, "the zero point");
  require_broadcasts_to(in[1], in[0].shape, "the scale");
  require_broadcasts_to(in[2], in[0].shape, "the zero point");
}

// The shape of the sum, by the rule of the float operator on the first `count` operands.
template <class Op>
Dims shape_of_sum(const QuantizedParam& param, const std::unique_ptr<typename Op::Param>& own, Operands in,
                  size_t count) {
  require(own && !!param.convolution + !!param.matmul + !!param.pooling == 1,
          "its param must hold that of {}, and no other", Op::name);
  if constexpr (requires { own->activation; }) require_no_activation(own->activation);
  in.types.resize(count);
  for (TensorType& type : in.types) type.dtype = DType::Float32;
  return Op::infer(*own, in)[0].shape;
}

TensorTypes requantized(const QuantizedParam& param, const Operands& in, const Dims& shape, size_t z_input) {
  require_valid_quantization(param.x, in[0].dtype, "x");
  const bool has_z = z_input < in.size();
  if (param.rounded.scale() != 0) require_valid_quantization(param.rounded, DType::Int8, "the rounded sum");
  if (has_z) require_shape(in[z_input], shape, "z");
  if (has_z && in[z_input].dtype != DType::Float32)
    require_valid_quantization(param.z, in[z_input].dtype, "z");
  if (param.dtype == DType::Int32) {
    require(!has_z && param.rounded.scale() == 0,
            "an int32 result is the sum itself, and takes no further step");
    require_no_activation(param.activation);
  } else if (param.dtype != DType::Float32) {
    require_valid_quantization(param.y, param.dtype, "y");
  }
  return {{param.dtype, shape}};
}

TensorTypes linear(const QuantizedParam& param, const Operands& in, const Dims& shape, Dim channels) {
  require_dtype(in[1], DType::Int8, "the weight");
  require_type(in[2], {DType::Float32, {channels}}, "the weight's scale");
  require_type(in[3], {DType::Int32, {channels}}, "bias");
  return requantized(param, in, shape, 4);
}

template <class Op>
TensorTypes convolved(const QuantizedParam& param, const Operands& in) {
  const Dims shape = shape_of_sum<Op>(param, param.convolution, in, 2);
  return linear(param, in, shape, shape[channel_axis(param.convolution->format, shape.size())]);
}

Var scalar(Var beside, DType dtype, double value) {
  return constant(beside.graph(), Tensor::filled({dtype, {}}, value));
}

}  // namespace

TensorTypes Quantize::infer(const Param& /*param*/, const Operands& in) {
  require_dtype(in[0], DType::Float32, "x");
  check_scale_and_zero_point(in);
  return {{in[2].dtype, in[0].shape}};
}

TensorTypes Dequantize::infer(const Param& /*param*/, const Operands& in) {
  require_dtype(in[0], in[2].dtype, "x");
  check_scale_and_zero_point(in);
  return {{DType::Float32, in[0].shape}};
}

TensorTypes QuantizedConvBias::infer(const Param& param, const Operands& in) {
  return convolved<Convolution>(param, in);
}

double QuantizedConvBias::multiply_adds(const Param& /*param*/, const TensorDescs& in,
                                        const TensorDesc& out) {
  return each_times_filter(out, in[1]);
}

TensorTypes QuantizedBatchConvBias::infer(const Param& param, const Operands& in) {
  return convolved<BatchConvBias>(param, in);
}

double QuantizedBatchConvBias::multiply_adds(const Param& /*param*/, const TensorDescs& in,
                                             const TensorDesc& out) {
  return each_times_filter(out, in[1], /*leading_axes=*/2);
}

TensorTypes QuantizedMatMul::infer(const Param& param, const Operands& in) {
  const Dims shape = shape_of_sum<MatMul>(param, param.matmul, in, 2);
  require(!param.matmul->transpose_a, "it cannot transpose x");
  return linear(param, in, shape, shape.back());
}

double QuantizedMatMul::multiply_adds(const Param& /*param*/, const TensorDescs& in, const TensorDesc& out) {
  return static_cast<double>(out.count()) * static_cast<double>(in[0].shape.back());
}

TensorTypes QuantizedAdd::infer(const Param& param, const Operands& in) {
  require(!param.convolution && !param.matmul && !param.pooling, "its param holds that of another operator");
  return requantized(param, in, in[0].shape, 1);
}

TensorTypes QuantizedPooling::infer(const Param& param, const Operands& in) {
  const Dims shape = shape_of_sum<Pooling>(param, param.pooling, in, 1);
  require(param.pooling->mode != schema::PoolingMode::Max,
          "it averages; Pooling takes a maximum of integers");
  return requantized(param, in, shape, 1);
}

QuantizedTensor quantize(Var x, Var scale, Var zero_point) {
  return {apply<Quantize>({}, {x, scale, zero_point}), scale, zero_point};
}

QuantizedTensor quantize(Var x, schema::Quantization quantization, DType dtype) {
  return quantize(x, scalar(x, DType::Float32, quantization.scale()),
                  scalar(x, dtype, quantization.zero_point()));
}

QuantizedTensor with_levels(Var integers, schema::Quantization quantization) {
  return {integers, scalar(integers, DType::Float32, quantization.scale()),
          scalar(integers, integers.dtype(), quantization.zero_point())};
}

Var dequantize(const QuantizedTensor& x) {
  return apply<Dequantize>({}, {x.integers, x.scale, x.zero_point});
}

bool is_valid(schema::Quantization quantization, DType dtype) {
  return is_byte(dtype) && quantization.scale() > 0 && std::isnormal(quantization.scale()) &&
         quantization.zero_point() >= lowest_quantized(dtype) &&
         quantization.zero_point() <= highest_quantized(dtype);
}

}  // namespace graven::opr
