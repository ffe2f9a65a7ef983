#include "dnn/quantized_geometry.h"

#include "dnn/geometry.h"
#include "schema/quantization.h"

namespace graven::dnn {
namespace {

// The problem under the param that describes its sum.
Problem with_param(Problem problem, Param param) {
  problem.param = std::move(param);
  return problem;
}

LinearGeometry product_geometry(const Problem& problem) {
  const MatMulGeometry gemm = matmul_geometry(problem);
  const Shape& w = problem.inputs[kWeightInput].shape;
  return {.g = {.batch = gemm.batch,
                .in_channels = gemm.k,
                .out_channels = gemm.n,
                .width = {gemm.m, gemm.m},
                .channels_last = true},
          .x_sample = gemm.a_matrix,
          .filter_of = gemm.b_matrix,
          .filters = element_count(Shape(w.begin(), w.end() - 2)),
          .w_strides = {gemm.k * gemm.n, gemm.b.column, gemm.b.row, 0}};
}

math::Grid grid_of(schema::Quantization quantization, DType dtype) {
  return is_byte(dtype)
             ? math::Grid::of(quantization.scale(), quantization.zero_point(), dtype == DType::Int8)
             : math::Grid();
}

}  // namespace

bool is_quantized_linear(const Problem& problem) {
  return problem.param.is<schema::QuantizedParam>() && problem.inputs.size() > kBiasInput;
}

LinearGeometry linear_geometry(const Problem& problem) {
  const auto& param = problem.param.as<schema::QuantizedParam>();
  if (param.matmul) return product_geometry(with_param(problem, *param.matmul));
  const Shape& x = problem.inputs[0].shape;
  const Shape& w = problem.inputs[kWeightInput].shape;
  const bool is_per_sample = w.size() > x.size();
  const WindowGeometry g = convolution_geometry(*param.convolution, x, {w.end() - std::ssize(x), w.end()},
                                                problem.outputs[0].shape);
  const ImageStrides strides = g.filter_strides();
  return {.g = g,
          .flipped = param.convolution->mode == schema::ConvolutionMode::Convolution,
          .x_sample = make_indexer({g.batch}, {1}),
          .filter_of = make_indexer({g.batch}, {is_per_sample ? 1 : 0}),
          .filters = is_per_sample ? g.batch : 1,
          .w_strides = {g.out_channels * strides.sample, strides.sample, strides.channel, strides.pixel}};
}

WindowGeometry quantized_pooling_geometry(const Problem& problem) {
  return pooling_geometry(with_param(problem, *problem.param.as<schema::QuantizedParam>().pooling));
}

math::Requantization requantization_of(const Problem& problem) {
  const auto& param = problem.param.as<schema::QuantizedParam>();
  const int z_input = is_quantized_linear(problem) ? kBiasInput + 1 : 1;
  const bool has_z = z_input < std::ssize(problem.inputs);
  const bool is_rounded = param.rounded.scale() != 0;
  const DType z_dtype = has_z ? problem.inputs[z_input].dtype : DType::Float32;
  return {.x = grid_of(param.x, problem.inputs[0].dtype),
          .rounded = is_rounded ? grid_of(param.rounded, DType::Int8) : math::Grid(),
          .z = grid_of(param.z, z_dtype),
          .y = grid_of(param.y, param.dtype),
          .is_rounded = is_rounded,
          .z_input = has_z ? z_input : 0,
          .x_dtype = problem.inputs[0].dtype,
          .z_dtype = z_dtype,
          .y_dtype = param.dtype,
          .activation = param.activation.kind(),
          .alpha = static_cast<float>(param.activation.alpha()),
          .beta = static_cast<float>(param.activation.beta())};
}

}  // namespace graven::dnn
