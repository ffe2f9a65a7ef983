#include "opr/regions.h"

#include "opr/backward.h"
#include "opr/sampling.h"

namespace graven::opr {
namespace {

// All these operators have the shape rule of ROIAlign.
TensorTypes pooled(const Operands& in, size_t x, size_t rois, Dim height, Dim width, bool has_index) {
  using enum schema::ROIAlignMode;
  const ROIAlign::Param param{
      .mode = has_index ? Max : Average, .pooled_height = height.value(), .pooled_width = width.value()};
  return forward_types<ROIAlign>(param, in, {x, rois});
}

TensorTypes image_gradient(const Operands& in, const TensorTypes& forward) {
  require_type(in[0], forward[0], "dy");
  if (forward.size() > 1) require_type(in[3], forward[1], "index");
  return {in[1]};
}

}  // namespace

TensorTypes ROIPooling::infer(const Param& param, const Operands& in) {
  const Shape out_shape = constant_integers(in, 2, "out_shape");
  require(out_shape.size() == 2, "out_shape has {} entries, not 2", out_shape.size());
  return pooled(in, 0, 1, out_shape[0], out_shape[1], param.mode == schema::ROIPoolingMode::Max);
}

TensorTypes ROIPoolingBackward::infer(const Param& param, const Operands& in) {
  require_rank(in[0], 4, 4, "dy");
  return image_gradient(
      in, pooled(in, 1, 2, in[0].shape[2], in[0].shape[3], param.mode == schema::ROIPoolingMode::Max));
}

TensorTypes ROIAlignBackward::infer(const Param& param, const Operands& in) {
  require(param.mode != schema::ROIAlignMode::MaxTerm, "the mode MaxTerm has no gradient");
  return image_gradient(in, forward_types<ROIAlign>(param, in, {1, 2}));
}

TensorTypes DeformablePSROIPooling::infer(const Param& param, const Operands& in) {
  constexpr int64_t kLargest = 1 << 14;
  require_same_dtype(in);
  const TensorType y = pooled(in, 0, 1, param.pooled_height, param.pooled_width, false)[0];
  for (int64_t count : {param.part_size, param.sample_per_part})
    require(count >= 1 && count <= kLargest, "part_size or sample_per_part is {}", count);
  require_rank(in[2], 4, 4, "trans");
  if (!param.no_trans) require_shape(in[2], {y.shape[0], 2, param.part_size, param.part_size}, "trans");
  return {y, y};
}

TensorTypes DeformablePSROIPoolingBackward::infer(const Param& param, const Operands& in) {
  const TensorTypes forward = forward_types<DeformablePSROIPooling>(param, in, {0, 1, 2});
  require_type(in[3], forward[0], "dy");
  require_type(in[4], forward[1], "count");
  return {in[0], in[2]};
}

}  // namespace graven::opr
