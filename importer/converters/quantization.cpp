// Quantising, dequantising and the Integer operators. Those must be exact, so they are built from quantised
// operators here and not left to a pass.
#include "importer/converters/quantization.h"

#include <algorithm>

#include "base/window.h"
#include "importer/converters/blocked_weights.h"
#include "importer/converters/linear.h"
#include "importer/narrow_weights.h"
#include "opr/checks.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/quantization.h"
#include "opr/reduce.h"

namespace graven::importer {
namespace {

using schema::QuantizedParam;

Var as_float(Var x) {
  return opr::cast(x, DType::Float32);
}

Var as_int32(Var x) {
  return opr::cast(x, DType::Int32);
}

struct Parameters {
  Var scale, zero_point;
};

Parameters parameters_of(NodeContext& node, DType dtype) {
  const int64_t axis = node.integer("axis", 1);
  const int64_t block = node.integer("block_size", 0);
  require(block >= 0, "block_size is {}", block);
  return {spread(node.input(1), node.input(0), axis, block),
          spread(zero_point_or_zero(node, 2, dtype), node.input(0), axis, block)};
}

// No kernel computes with 16-bit levels, so they need no operator of their own.
Var quantize_to_16_bits(Var steps, Var zero_point) {
  const double lowest = zero_point.dtype() == DType::Int16 ? INT16_MIN : 0;
  const Var levels = opr::elemwise(ElemwiseMode::Round, {steps}) + as_float(zero_point);
  return opr::cast(opr::clip(levels, lowest, lowest + UINT16_MAX), zero_point.dtype());
}

Vars quantize_linear(NodeContext& node) {
  node.ignore("saturate");  // For 8-bit floats alone.
  const auto [scale, zero_point] = parameters_of(node, node.dtype("output_dtype", DType::UInt8));
  const DType precision = node.dtype("precision", scale.dtype());
  const bool has_16_bits = zero_point.dtype() == DType::Int16 || zero_point.dtype() == DType::UInt16;
  if (precision == DType::Float32 && !has_16_bits)
    return {opr::quantize(as_float(node.input(0)), as_float(scale), zero_point).integers};
  const Var steps = as_float(opr::cast(node.input(0), precision) / opr::cast(scale, precision));
  if (has_16_bits) return {quantize_to_16_bits(steps, zero_point)};
  return {opr::quantize(steps, opr::scalar_like(steps, 1), zero_point).integers};
}

// Empty unless x is a weight in blocks that the block-quantised operators take.
Var dequantized_weight(NodeContext& node) {
  const schema::BlockQuantizedParam format{.bits = node.integer(kCodeBitsAttribute, 8),
                                           .block_size = node.integer("block_size", 0)};
  const Var x = node.input(0);
  const Var scales = node.input(1);
  const bool has_blocks = format.block_size > 0 && format.block_size <= INT32_MAX &&
                          format.block_size % opr::kBlockSizeUnit == 0 && scales.rank() == x.rank();
  if (!has_blocks || !x.node->foldable || !is_byte(x.dtype()) || product(x.shape()) == 0) return {};
  const DType dtype = node.dtype("output_dtype", scales.dtype());
  if (dtype != scales.dtype()) return {};
  return dequantize_blocks(format, node.constant(0), normalize_axis(node.integer("axis", 1), x.rank()),
                           scales, node.has_input(2) ? node.input(2) : Var());
}

Vars dequantize_linear(NodeContext& node) {
  if (const Var weight = dequantized_weight(node)) return {weight};
  const Var x = node.input(0);
  const auto [scale, zero_point] = parameters_of(node, x.dtype());
  const auto steps = [&, zero = zero_point] {
    return size_of(x.dtype()) == 2 ? as_float(x) - as_float(zero) : as_float(as_int32(x) - as_int32(zero));
  };
  const Var y =
      is_byte(x.dtype()) ? opr::dequantize({x, as_float(scale), zero_point}) : steps() * as_float(scale);
  return {opr::cast(y, node.dtype("output_dtype", scale.dtype()))};
}

Vars dynamic_quantize_linear(NodeContext& node) {
  const Var x = node.input(0);
  const Var below_zero = opr::relu(-opr::reduce(schema::ReduceMode::Min, x, all_axes(x.rank())));
  const Var range = opr::relu(opr::reduce(schema::ReduceMode::Max, x, all_axes(x.rank()))) + below_zero;
  const Var scale = opr::where(opr::elemwise(ElemwiseMode::Equal, {range, 0.0}), 1.0, range / 255.0);
  const Var zero_point =
      opr::quantize(below_zero, scale, opr::filled(node.graph(), DType::UInt8, 0)).integers;
  return {opr::quantize(x, scale, zero_point).integers, scale, zero_point};
}

// The exact sums of (x - its zero point) times (w - its zero point), where quantised operators take a
// constant zero point of x and none of w.
class IntegerProduct {
 public:
  IntegerProduct(NodeContext& node, Var x, Var w, int64_t x_axis, int64_t w_axis) : x_(x), w_(w) {
    require(is_byte(x.dtype()) && is_byte(w.dtype()), "it takes int8 or uint8, not {} and {}", x.dtype(),
            w.dtype());
    const auto known = [&](size_t index) {
      if (!node.has_input(index)) return Shape{0};
      return node.input(index).node->foldable ? node.constant(index).to_vector<int64_t>() : Shape();
    };
    const Shape x_zero = known(2);
    param.dtype = DType::Int32;
    param.x = {1, x_zero.size() == 1 ? static_cast<int32_t>(x_zero[0]) : 0};
    if (x_zero.size() != 1) x_zero_point = spread(node.input(2), x, x_axis);

    const int shift = w.dtype() == DType::UInt8 ? 128 : 0;
    if (shift != 0) w_ = opr::cast(as_int32(w) - 128.0, DType::Int8);
    const Shape w_zero = known(3);
    if (w_zero.empty() || std::ranges::count(w_zero, shift) != std::ssize(w_zero))
      w_zero_point =
          spread(as_int32(zero_point_or_zero(node, 3, w.dtype())), w, w_axis) - static_cast<double>(shift);
  }

  // Kernels pad with the zero point in the param, so any other is put there first.
  void pad_x() {
    schema::ConvolutionParam& convolution = *param.convolution;
    const Window window(convolution);
    opr::require_rank(w_.type(), x_.rank(), x_.rank(), "the weight");
    window.check(x_.rank() - 2);
    Dims before(2, 0);
    Dims after(2, 0);
    for (size_t axis = 0; axis + 2 < x_.rank(); ++axis) {
      const Dim extent = x_.shape()[axis + 2];
      const Dim taps = w_.shape()[axis + 2];
      const Dim last = opr::window_positions(window, axis, extent, taps) - 1;
      const Dim total = max(last * window.stride(axis) + (taps - 1) * window.dilation(axis) + 1 - extent, 0);
      const bool is_explicit = window.pad_mode == PadMode::Explicit;
      before.push_back(is_explicit ? window.pad_begin(axis)
                                   : floor_div(total + (window.pad_mode == PadMode::SameLower ? 1 : 0), 2));
      after.push_back(is_explicit ? window.pad_end(axis) : total - before.back());
    }
    x_ = opr::pad(x_, before, after, schema::BorderMode::Constant, x_zero_point);
    convolution.pads_begin = convolution.pads_end = {};
    convolution.pad_mode = PadMode::Explicit;
  }

  // `depth` are the axes of w that are summed over.
  template <class Op>
  Var sums(size_t channel_axis, const Axes& depth, bool are_channels_alike) const {
    const Var y = with_weights<Op>(w_, channel_axis, depth);
    if (!w_zero_point) return y;
    Dims shape = w_.shape();
    if (are_channels_alike) shape[channel_axis] = 1;
    const Var sums_of_x =
        with_weights<Op>(opr::filled(w_.graph(), DType::Int8, 1, shape), channel_axis, depth);
    const bool is_convolution = param.convolution && w_zero_point.rank() > 0;
    return y - sums_of_x * (is_convolution ? opr::per_channel(opr::reshape(w_zero_point, {-1}), y.rank())
                                           : w_zero_point);
  }

  QuantizedParam param;
  Var x_zero_point, w_zero_point;  // Those that the operator does not take.

 private:
  template <class Op>
  Var with_weights(Var w, size_t channel_axis, const Axes& depth) const {
    const Dims channels{w.shape()[channel_axis]};
    const auto product_with = [&](Var bias) {
      return apply<Op>(param, {x_, w, opr::filled(w.graph(), DType::Float32, 1, channels), bias});
    };
    const Var no_bias = opr::filled(w.graph(), DType::Int32, 0, channels);
    if (!x_zero_point) return product_with(no_bias);
    const Var excess = as_int32(x_zero_point) * opr::sum(as_int32(w), depth, true);
    const bool is_bias = x_zero_point.rank() == 0 && product(excess.shape()) == channels[0];
    return is_bias ? product_with(-opr::reshape(excess, channels)) : product_with(no_bias) - excess;
  }

  Var x_, w_;
};

Vars conv_integer(NodeContext& node) {
  opr::require_rank(node.input(0).type(), 3, 5, "the input");
  const size_t rank = node.input(0).rank();
  require(node.input(1).rank() == rank, "the filter has rank {}, but the input has rank {}",
          node.input(1).rank(), rank);
  IntegerProduct product(node, node.input(0), node.input(1), 1, 0);
  product.param.convolution = opr::boxed(convolution_param(node));
  if (product.x_zero_point) {
    require(product.x_zero_point.rank() == 0, "x_zero_point must be one number");
    product.pad_x();
  }
  Axes depth = all_axes(rank);
  depth.erase(depth.begin());
  return {product.sums<opr::QuantizedConvBias>(0, depth, product.param.convolution->groups == 1)};
}

Vars matmul_integer(NodeContext& node) {
  return {product_of_matrices_or_vectors(node.input(0), node.input(1), [&](Var a, Var b) {
    opr::require_rank(b.type(), 2, kMaxRank, "B");
    IntegerProduct product(node, a, b, -2, -1);
    product.param.matmul = opr::boxed(schema::MatMulParam());
    return product.sums<opr::QuantizedMatMul>(b.rank() - 1, {-2}, true);
  })};
}

}  // namespace

Var zero_point_or_zero(NodeContext& node, size_t index, DType dtype) {
  return node.has_input(index) ? node.input(index) : opr::filled(node.graph(), dtype, 0);
}

Var spread(Var parameter, Var x, int64_t axis, int64_t block) {
  if (product(parameter.shape()) == 1) return opr::reshape(parameter, {});
  if (block == 0 && parameter.rank() > 1) return parameter;
  axis = normalize_axis(axis, x.rank());
  if (block > 0) {
    opr::require_rank(parameter.type(), x.rank(), x.rank(), "a blocked scale or zero point");
    const Dim extent = x.shape()[axis], repeats = min(extent, block);
    Dims repeated = parameter.shape(), merged = parameter.shape();
    repeated.insert(repeated.begin() + axis + 1, repeats);
    merged[axis] = merged[axis] * repeats;
    const Var blocks = opr::broadcast_to(opr::unsqueeze(parameter, {axis + 1}), repeated);
    return opr::slice_axis(opr::reshape(blocks, merged), axis, 0, extent);
  }
  Dims shape(x.rank() - axis, 1);
  shape[0] = parameter.shape()[0];
  return opr::reshape(parameter, shape);
}

Converters quantization_converters() {
  return {
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", matmul_integer},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace graven::importer
