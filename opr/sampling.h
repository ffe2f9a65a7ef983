#pragma once

#include "graph/graph.h"
#include "schema/convolution.h"
#include "schema/sampling.h"

// Operators that read between the pixels of their input.
namespace graven::opr {

// Along one axis. Its first dim is the new extent. Two more, a numerator and a denominator, may stand for the
// param's scale.
struct Resize {
  using Param = schema::ResizeParam;
  static constexpr std::string_view name = "Resize";
  static constexpr InputCounts input_counts{1};
  static constexpr Traits traits{.layout = LayoutTrait::Follows, .precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool only_selects(const Param& param) {
    return param.interpolation == schema::Interpolation::Nearest &&
           param.alignment != schema::Alignment::Crop;
  }
};

// From (x, grid), over 1 to 3 spatial axes in NCHW. grid is (N, pixels of y..., axes), and holds coordinates
// from -1 to 1, that of the last axis first.
struct GridSample {
  using Param = schema::GridSampleParam;
  static constexpr std::string_view name = "GridSample";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, rois), each row of rois being (sample, x0, y0, x1, y1). Gives (rois, C, pooled_height,
// pooled_width) and, in the Max mode, the int32 number of the sample that won.
struct ROIAlign {
  using Param = schema::ROIAlignParam;
  static constexpr std::string_view name = "ROIAlign";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, w, offset, mask) in NCHW. Each tap is moved by its offset, row first, and weighted by its mask.
// offset is (N, 2 * groups * taps, OH, OW), for any number of groups that divides C; mask has half as much.
struct DeformableConv {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "DeformableConv";
  static constexpr InputCounts input_counts{4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// What DeformableConv multiplies by its weights, from (x, offset, mask) with x alone in NHWC. Its dims are
// the height and width of the window. Gives (N, OH, OW, groups * taps * C / groups).
struct DeformablePatches {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "DeformablePatches";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx, doffset and dmask from (x, offset, mask, dy), with the dims of DeformablePatches.
struct DeformablePatchesBackward {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "DeformablePatchesBackward";
  static constexpr InputCounts input_counts{4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx and dgrid from (x, grid, dy).
struct GridSampleBackward {
  using Param = schema::GridSampleParam;
  static constexpr std::string_view name = "GridSampleBackward";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx, doffset and dmask from (x, w, offset, mask, dy).
struct DeformableConvBackwardData {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "DeformableConvBackwardData";
  static constexpr InputCounts input_counts{5};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dw from (x, w, offset, mask, dy). w gives only its shape.
struct DeformableConvBackwardFilter {
  using Param = schema::ConvolutionParam;
  static constexpr std::string_view name = "DeformableConvBackwardFilter";
  static constexpr InputCounts input_counts{5};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using SamplingOperators =
    TypeList<Resize, GridSample, ROIAlign, DeformableConv, DeformablePatches, DeformablePatchesBackward,
             GridSampleBackward, DeformableConvBackwardData, DeformableConvBackwardFilter>;

}  // namespace graven::opr
