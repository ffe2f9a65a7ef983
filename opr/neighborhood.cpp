#include "opr/neighborhood.h"

#include "opr/backward.h"
#include "opr/pooling.h"

namespace graven::opr {
namespace {

Dims patches_of(const schema::PatchesParam& param, const TensorType& image) {
  const size_t axes = param.window.size();
  require(axes >= 1 && axes <= 3, "its window has 1 to 3 axes, not {}", axes);
  require_rank(image, axes + 2, axes + 2, "the image");
  element_count(param.window);
  const Window window(param);
  window.check(axes);
  Dims shape = image.shape;
  for (size_t axis = 0; axis < axes; ++axis) {
    shape[2 + axis] = window_positions(window, axis, shape[2 + axis], param.window[axis]);
    shape.emplace_back(param.window[axis]);
  }
  return shape;
}

}  // namespace

TensorTypes LRN::infer(const Param& param, const Operands& in) {
  require_float(in[0], "the input");
  require(param.n >= 1 && param.n <= kMaxElements, "it cannot sum over {} channels", param.n);
  normalize_axis(param.axis, in[0].rank());
  return {in[0]};
}

TensorTypes Images2Neibs::infer(const Param& param, const Operands& in) {
  return {{in[0].dtype, patches_of(param, in[0])}};
}

TensorTypes SlidingWindowTranspose::infer(const Param& param, const Operands& in) {
  require_float(in[0], "the input");
  require_rank(in[0], 4, 8, "the input");
  TensorType image{in[0].dtype, {in[0].shape[0], in[0].shape[1]}};
  image.shape.insert(image.shape.end(), in.dims.begin(), in.dims.end());
  require_shape(in[0], patches_of(param, image), "the input");
  return {image};
}

TensorTypes PoolingIndices::infer(const Param& param, const Operands& in) {
  require(param.mode == schema::PoolingMode::Max, "only a maximum has an index");
  return {{DType::Int64, Pooling::infer(param, in)[0].shape}};
}

TensorTypes LRNBackward::infer(const Param& param, const Operands& in) {
  const TensorTypes forward = forward_types<LRN>(param, in, {0});
  require_type(in[1], forward[0], "y");
  require_type(in[2], forward[0], "dy");
  return {in[0]};
}

TensorTypes Images2NeibsBackward::infer(const Param& param, const Operands& in) {
  require_float(in[0], "dy");
  const TensorTypes forward = forward_types<Images2Neibs>(param, in, {1});
  require_type(in[0], forward[0], "dy");
  return {in[1]};
}

TensorTypes SlidingWindowTransposeBackward::infer(const Param& param, const Operands& in) {
  require_type(in[1], forward_types<Images2Neibs>(param, in, {0})[0], "x");
  return {in[1]};
}

TensorTypes MaskPropagate::infer(const Param& param, const Operands& in) {
  require_rank(in[0], 2, 2, "the mask");
  require(!is_float(in[0].dtype), "the mask is {}, but must hold integers", in[0].dtype);
  const Dims patches = patches_of(param, {in[0].dtype, {1, 1, in[0].shape[0], in[0].shape[1]}});
  return {{in[0].dtype, {patches[2], patches[3]}}};
}

}  // namespace graven::opr
