#pragma once

#include <string_view>

namespace graven::schema {
struct AdaptivePoolingParam;
struct AttentionParam;
struct AxisParam;
struct ConvolutionParam;
struct ElemwiseParam;
struct FusedElemwiseParam;
struct LayerNormParam;
struct MatMulParam;
struct PoolingParam;
struct QuantizedParam;
struct ReduceParam;
struct TransposeParam;
struct TypedParam;
}  // namespace graven::schema

// Keys for Problem::is and Problem::as, since dnn lies below the operators' own structs.
namespace graven::dnn::op {

struct AdaptivePooling {
  using Param = schema::AdaptivePoolingParam;
  static constexpr std::string_view name = "AdaptivePooling";
};

struct Attention {
  using Param = schema::AttentionParam;
  static constexpr std::string_view name = "Attention";
};

struct BlockQuantizedGroupedMatMul {
  static constexpr std::string_view name = "BlockQuantizedGroupedMatMul";
};

struct BlockQuantizedMatMul {
  static constexpr std::string_view name = "BlockQuantizedMatMul";
};

struct Broadcast {
  static constexpr std::string_view name = "Broadcast";
};

struct Cast {
  using Param = schema::TypedParam;
  static constexpr std::string_view name = "Cast";
};

struct Concat {
  using Param = schema::AxisParam;
  static constexpr std::string_view name = "Concat";
};

struct ConvBias {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "ConvBias";
};

struct Convolution {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "Convolution";
};

struct ConvolutionBackwardData {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "ConvolutionBackwardData";
};

struct ConvolutionBackwardFilter {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "ConvolutionBackwardFilter";
};

struct Elemwise {
  using Param = schema::ElemwiseParam;
  static constexpr std::string_view name = "Elemwise";
};

struct FusedElemwise {
  using Param = schema::FusedElemwiseParam;
  static constexpr std::string_view name = "FusedElemwise";
};

struct Gather {
  static constexpr std::string_view name = "Gather";
};

struct GatherElements {
  static constexpr std::string_view name = "GatherElements";
};

struct LayerNorm {
  using Param = schema::LayerNormParam;
  static constexpr std::string_view name = "LayerNorm";
};

struct MatMul {
  using Param = schema::MatMulParam;
  static constexpr std::string_view name = "MatMul";
};

struct NarrowMatMul {
  using Param = schema::MatMulParam;
  static constexpr std::string_view name = "NarrowMatMul";
};

struct Pooling {
  using Param = schema::PoolingParam;
  static constexpr std::string_view name = "Pooling";
};

struct QuantizedBatchConvBias {
  using Param = schema::QuantizedParam;
  static constexpr std::string_view name = "QuantizedBatchConvBias";
};

struct QuantizedConvBias {
  using Param = schema::QuantizedParam;
  static constexpr std::string_view name = "QuantizedConvBias";
};

struct QuantizedMatMul {
  using Param = schema::QuantizedParam;
  static constexpr std::string_view name = "QuantizedMatMul";
};

struct Reduce {
  using Param = schema::ReduceParam;
  static constexpr std::string_view name = "Reduce";
};

struct Resize {
  static constexpr std::string_view name = "Resize";
};

struct ScatterElements {
  static constexpr std::string_view name = "ScatterElements";
};

struct Slice {
  static constexpr std::string_view name = "Slice";
};

struct Softmax {
  static constexpr std::string_view name = "Softmax";
};

struct Stft {
  static constexpr std::string_view name = "STFT";
};

struct Transpose {
  using Param = schema::TransposeParam;
  static constexpr std::string_view name = "Transpose";
};

}  // namespace graven::dnn::op
