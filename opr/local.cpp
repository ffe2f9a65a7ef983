#include "opr/local.h"

#include "opr/backward.h"
#include "opr/convolution.h"

namespace graven::opr {
namespace {

// Unless they are shared, there is a filter for every pixel.
TensorTypes locally_convolved(schema::ConvolutionParam param, Operands in, bool shared) {
  require_rank(in[0], 4, 4, "the input");
  require(param.format == Format::NCHW, "it takes NCHW only");
  Dims w = in[1].shape;
  if (w.size() == 6) w.insert(w.begin(), 1);
  require(param.groups == 1 || param.groups == w[0], "it has {} groups, but its weight has {}", param.groups,
          w[0]);
  param.groups = w[0].value();
  in.types[1].shape = {w[0] * w[6], w[3], w[4], w[5]};
  const TensorType y = Convolution::infer(param, in)[0];
  for (size_t axis = 0; axis < 2; ++axis) {
    const Dim filters = w[1 + axis];
    const Dim pixels = y.shape[2 + axis];
    require(filters != 0 && may_equal(shared ? floor_div(pixels, filters) * filters : filters, pixels),
            "its weight has {} filters for {} pixels", filters, pixels);
  }
  return {y};
}

template <class Forward>
TensorTypes data_gradient(const schema::ConvolutionParam& param, const Operands& in) {
  require_type(in[1], forward_types<Forward>(param, in, {2, 0})[0], "dy");
  return {in[2]};
}

template <class Forward>
TensorTypes filter_gradient(const schema::ConvolutionParam& param, const Operands& in) {
  require_type(in[1], forward_types<Forward>(param, in, {0, 2})[0], "dy");
  return {in[2]};
}

}  // namespace

TensorTypes Local::infer(const Param& param, const Operands& in) {
  require_rank(in[1], 6, 6, "the weight");
  return locally_convolved(param, in, false);
}

TensorTypes GroupLocal::infer(const Param& param, const Operands& in) {
  require_rank(in[1], 7, 7, "the weight");
  return locally_convolved(param, in, false);
}

TensorTypes LocalShare::infer(const Param& param, const Operands& in) {
  require_rank(in[1], 6, 7, "the weight");
  return locally_convolved(param, in, true);
}

TensorTypes LocalBackwardData::infer(const Param& param, const Operands& in) {
  return data_gradient<Local>(param, in);
}

TensorTypes LocalBackwardFilter::infer(const Param& param, const Operands& in) {
  return filter_gradient<Local>(param, in);
}

TensorTypes GroupLocalBackwardData::infer(const Param& param, const Operands& in) {
  return data_gradient<GroupLocal>(param, in);
}

TensorTypes GroupLocalBackwardFilter::infer(const Param& param, const Operands& in) {
  return filter_gradient<GroupLocal>(param, in);
}

TensorTypes LocalShareBackwardData::infer(const Param& param, const Operands& in) {
  return data_gradient<LocalShare>(param, in);
}

TensorTypes LocalShareBackwardFilter::infer(const Param& param, const Operands& in) {
  return filter_gradient<LocalShare>(param, in);
}

}  // namespace graven::opr
