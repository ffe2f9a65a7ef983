#include "dnn/attention_geometry.h"

#include "schema/attention.h"

namespace graven::dnn {
namespace {

float masking_bias(schema::AttentionMask mask) {
  if (mask == schema::AttentionMask::Add) return NAN;
  return mask == schema::AttentionMask::Select ? kSelectingBias : -INFINITY;
}

}  // namespace

AttentionGeometry attention_geometry(const Problem& problem) {
  const auto& param = problem.param.as<schema::AttentionParam>();
  const bool is_packed = problem.inputs.size() <= 2;
  const size_t row_axis = param.layout == schema::AttentionLayout::HeadsFirst ? 2 : 1;
  const size_t out_head_axis = 3 - row_axis;
  const size_t head_axis = is_packed ? 3 : out_head_axis;
  const auto rows_of = [&](int which) {
    const int input = is_packed ? 0 : which;
    const Shape strides = contiguous_strides(problem.inputs[input].shape);
    if (param.keys_first && which > 0) return HeadRows{input, 0, strides[1], strides[2], strides[0]};
    return HeadRows{input, is_packed ? which * strides[2] : 0, strides[0], strides[head_axis],
                    strides[row_axis]};
  };
  const Shape& k = problem.inputs[is_packed ? 0 : 1].shape;
  const Shape& y = problem.outputs[0].shape;
  const Shape out_strides = contiguous_strides(y);
  AttentionGeometry g{.batch = y[0],
                      .heads = y[out_head_axis],
                      .key_heads = k[param.keys_first ? 2 : head_axis],
                      .queries = y[row_axis],
                      .keys = k[param.keys_first ? 0 : row_axis],
                      .size = k.back(),
                      .value_size = y.back(),
                      .q = rows_of(0),
                      .k = rows_of(1),
                      .v = rows_of(2),
                      .out = {0, 0, out_strides[0], out_strides[out_head_axis], out_strides[row_axis]},
                      .has_bias = problem.inputs.size() % 2 == 0,
                      .scale = param.scale,
                      .causal = param.causal,
                      .masking_bias = masking_bias(param.mask),
                      .excludes_masked = param.mask == schema::AttentionMask::Exclude,
                      .zeroes_nan_weights = param.zero_nan_weights};
  if (!g.has_bias) return g;
  Shape bias = problem.inputs.back().shape;
  bias.insert(bias.begin(), 4 - bias.size(), 1);
  const auto stride = [&](size_t axis) { return bias[axis] == 1 ? 0 : contiguous_strides(bias)[axis]; };
  g.bias = {static_cast<int>(problem.inputs.size()) - 1, 0, stride(0), stride(1), stride(2)};
  g.bias_key_stride = stride(3);
  return g;
}

}  // namespace graven::dnn
