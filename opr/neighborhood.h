#pragma once

#include "graph/graph.h"
#include "schema/neighborhood.h"
#include "schema/pooling.h"

// Operators on the neighbours of each pixel.
namespace graven::opr {

// x / (k + alpha * the sum of squares over n neighbouring channels) ^ beta. An even n reaches further up.
struct LRN {
  using Param = schema::LRNParam;
  static constexpr std::string_view name = "LRN";
  static constexpr InputCounts input_counts{1};
  static constexpr Traits traits{.layout = LayoutTrait::Follows};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (N, C, pixels...) to (N, C, window positions..., taps...), over 1 to 3 spatial axes.
struct Images2Neibs {
  using Param = schema::PatchesParam;
  static constexpr std::string_view name = "Images2Neibs";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The adjoint of Images2Neibs, which sums overlaps. Its dims are the spatial extents of the result.
struct SlidingWindowTranspose {
  using Param = schema::PatchesParam;
  static constexpr std::string_view name = "SlidingWindowTranspose";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// For each maximum of a Pooling, the int64 position in x of the first pixel that has it.
struct PoolingIndices {
  using Param = schema::PoolingParam;
  static constexpr std::string_view name = "PoolingIndices";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx from (x, y, dy).
struct LRNBackward {
  using Param = schema::LRNParam;
  static constexpr std::string_view name = "LRNBackward";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx from (dy, x). x gives only its shape.
struct Images2NeibsBackward {
  using Param = schema::PatchesParam;
  static constexpr std::string_view name = "Images2NeibsBackward";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx from (dy, x). x gives only its shape.
struct SlidingWindowTransposeBackward {
  using Param = schema::PatchesParam;
  static constexpr std::string_view name = "SlidingWindowTransposeBackward";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From an integer mask (H, W): 1 for each position of the window that meets a pixel that is not 0.
struct MaskPropagate {
  using Param = schema::PatchesParam;
  static constexpr std::string_view name = "MaskPropagate";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using NeighborhoodOperators = TypeList<LRN, Images2Neibs, SlidingWindowTranspose, PoolingIndices, LRNBackward,
                                       Images2NeibsBackward, SlidingWindowTransposeBackward, MaskPropagate>;

}  // namespace graven::opr
