#pragma once

#include "graph/graph.h"
#include "schema/convolution.h"

// Convolutions in NCHW whose filter depends on the pixel of the output. Groups come from the shape of w.
namespace graven::opr {

// From (x, w), with w as (OH, OW, C, FH, FW, OC).
struct Local {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "Local";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, w), with w as (G, OH, OW, C/G, FH, FW, OC/G).
struct GroupLocal {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "GroupLocal";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, w), with w as ([G,] SH, SW, C/G, FH, FW, OC/G): the output is cut into SH by SW equal blocks, with
// a filter each.
struct LocalShare {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "LocalShare";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The gradient of Local to x, from (w, dy, x). x gives only its shape.
struct LocalBackwardData {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "LocalBackwardData";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The gradient of Local to w, from (x, dy, w). w gives only its shape.
struct LocalBackwardFilter {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "LocalBackwardFilter";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The gradient of GroupLocal to x, from (w, dy, x). x gives only its shape.
struct GroupLocalBackwardData {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "GroupLocalBackwardData";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The gradient of GroupLocal to w, from (x, dy, w). w gives only its shape.
struct GroupLocalBackwardFilter {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "GroupLocalBackwardFilter";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The gradient of LocalShare to x, from (w, dy, x). x gives only its shape.
struct LocalShareBackwardData {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "LocalShareBackwardData";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The gradient of LocalShare to w, from (x, dy, w). w gives only its shape.
struct LocalShareBackwardFilter {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "LocalShareBackwardFilter";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using LocalOperators =
    TypeList<Local, GroupLocal, LocalShare, LocalBackwardData, LocalBackwardFilter, GroupLocalBackwardData,
             GroupLocalBackwardFilter, LocalShareBackwardData, LocalShareBackwardFilter>;

}  // namespace graven::opr
