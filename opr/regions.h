#pragma once

#include "graph/graph.h"
#include "schema/regions.h"
#include "schema/sampling.h"

// Pooling over boxes in an NCHW image. Each row of rois is (sample, x0, y0, x1, y1), and gets no gradient.
namespace graven::opr {

// From (x, rois, out_shape), a constant. Pools whole pixels, and gives y and, in the Max mode, the int32
// pixel that won, or -1.
struct ROIPooling {
  using Param = schema::ROIPoolingParam;
  static constexpr std::string_view name = "ROIPooling";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx from (dy, x, rois, index). x gives only its shape, and only the Max mode reads index.
struct ROIPoolingBackward {
  using Param = schema::ROIPoolingParam;
  static constexpr std::string_view name = "ROIPoolingBackward";
  static constexpr InputCounts input_counts{4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx from (dy, x, rois, index). x gives only its shape, and only the Max mode reads index.
struct ROIAlignBackward {
  using Param = schema::ROIAlignParam;
  static constexpr std::string_view name = "ROIAlignBackward";
  static constexpr InputCounts input_counts{4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, rois, trans). trans is (rois, 2, part_size, part_size) and shifts each part of a box, x first.
// Gives the mean of the samples of each bin that lie in the image, and their count.
struct DeformablePSROIPooling {
  using Param = schema::DeformablePSROIPoolingParam;
  static constexpr std::string_view name = "DeformablePSROIPooling";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx and dtrans from (x, rois, trans, dy, count).
struct DeformablePSROIPoolingBackward {
  using Param = schema::DeformablePSROIPoolingParam;
  static constexpr std::string_view name = "DeformablePSROIPoolingBackward";
  static constexpr InputCounts input_counts{5};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using RegionsOperators = TypeList<ROIPooling, ROIPoolingBackward, ROIAlignBackward, DeformablePSROIPooling,
                                  DeformablePSROIPoolingBackward>;

}  // namespace graven::opr
