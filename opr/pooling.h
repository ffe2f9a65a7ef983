#pragma once

#include "graph/graph.h"
#include "schema/pooling.h"

namespace graven::opr {

// Over 1 to 3 spatial axes. Max ignores padding and passes NaN on.
struct Pooling {
  using Param = schema::PoolingParam;
  static constexpr std::string_view name = "Pooling";
  static constexpr InputCounts input_counts{1};
  static constexpr Traits traits{.layout = LayoutTrait::ChannelsLast, .precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, out_shape), a constant. Output pixel i of O covers pixels floor(i*H/O) up to ceil((i+1)*H/O).
struct AdaptivePooling {
  using Param = schema::AdaptivePoolingParam;
  static constexpr std::string_view name = "AdaptivePooling";
  static constexpr InputCounts input_counts{2};
  static constexpr Traits traits{
      .layout = LayoutTrait::ChannelsLast, .images = 1, .precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx from (x, y, dy). A tied maximum sends its gradient to the first pixel.
struct PoolingBackward {
  using Param = schema::PoolingParam;
  static constexpr std::string_view name = "PoolingBackward";
  static constexpr InputCounts input_counts{3};
  static constexpr Traits traits{.layout = LayoutTrait::ChannelsLast};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx from (x, out_shape, y, dy).
struct AdaptivePoolingBackward {
  using Param = schema::AdaptivePoolingParam;
  static constexpr std::string_view name = "AdaptivePoolingBackward";
  static constexpr InputCounts input_counts{4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using PoolingOperators = TypeList<Pooling, AdaptivePooling, PoolingBackward, AdaptivePoolingBackward>;

Var pooling(Var x, const Pooling::Param& param);
Var adaptive_pooling(Var x, const Shape& out_shape, const AdaptivePooling::Param& param = {});

}  // namespace graven::opr
