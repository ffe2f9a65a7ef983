#include "dnn/cuda/common/linear.h"

#include <algorithm>

#include "dnn/cuda/stream.h"
#include "schema/convolution.h"
#include "schema/matmul.h"

namespace graven::dnn::cuda {
namespace {

// A 3-D window that is flat, or that runs along the depth alone, is one of two axes.
WindowGeometry in_fewest_axes(WindowGeometry g) {
  if (is_identity(g.depth)) {
    g.batch *= std::exchange(g.depth, {}).in;
  } else if (is_identity(g.height) && is_identity(g.width)) {
    const int64_t pixels = g.height.in * g.width.in;
    g.width = {.in = pixels, .out = pixels};
    g.height = std::exchange(g.depth, {});
  }
  return g;
}

}  // namespace

EpiloguePlan::EpiloguePlan(const Problem& problem)
    : pass_{problem.outputs[0].dtype, problem.outputs[0].count()} {
  if (direction_of(problem) != Direction::Forward) return;
  const bool is_matmul = problem.is<op::MatMul>();
  const schema::Activation& activation = is_matmul ? problem.param.as<schema::MatMulParam>().activation
                                                   : problem.param.as<schema::ConvolutionParam>().activation;
  pass_.epilogue.activation = {activation.kind(), activation.alpha(), activation.beta()};
  has_bias_ = problem.inputs.size() > 2;
  has_z_ = problem.inputs.size() > 3;
  if (!has_bias_) return;
  const Shape& y = problem.outputs[0].shape;
  Shape bias = problem.inputs[2].shape;
  bias.insert(bias.begin(), y.size() - bias.size(), 1);
  pass_.bias_at = broadcast_indexer(bias, y);
  const size_t channel =
      is_matmul ? y.size() - 1 : channel_axis(problem.param.as<schema::ConvolutionParam>().format, y.size());
  is_per_channel_ = bias[channel] == y[channel] && element_count(bias) == y[channel];
}

Epilogue EpiloguePlan::whole(const Call& call) const {
  return {has_bias_ ? call.inputs[2] : nullptr, has_z_ ? call.inputs[3] : nullptr, activation()};
}

void EpiloguePlan::apply(const Call& call, const Epilogue& part) const {
  if (part.bias == nullptr && part.z == nullptr && part.activation.kind == schema::ActivationKind::Identity)
    return;
  run(queue_of(call), EpiloguePass{pass_.dtype, pass_.count, pass_.bias_at, part, call.outputs[0]});
}

Convolution describe_convolution(const Problem& problem) {
  return {
      .dtype = problem.outputs[0].dtype,
      .direction = direction_of(problem),
      .geometry = convolution_geometry(problem),
      .flipped = problem.param.as<schema::ConvolutionParam>().mode == schema::ConvolutionMode::Convolution};
}

Convolution with_addresses(Convolution c, const Call& call, const Epilogue& epilogue) {
  void* first = const_cast<void*>(call.inputs[0]);
  void* second = const_cast<void*>(call.inputs[1]);
  void* result = call.outputs[0];
  std::tie(c.x, c.w, c.y) = c.direction == Direction::Forward        ? std::tuple(first, second, result)
                            : c.direction == Direction::BackwardData ? std::tuple(result, first, second)
                                                                     : std::tuple(first, result, second);
  c.epilogue = epilogue;
  c.pixel_strides = pixel_strides_of(c.geometry, call);
  return c;
}

RowStrides pixel_strides_of(const WindowGeometry& g, const Call& call) {
  return call.row_strides.or_dense(g.in_channels, g.out_channels);
}

bool libraries_fuse(const Activation& activation) {
  return activation.kind == schema::ActivationKind::Identity ||
         activation.kind == schema::ActivationKind::Relu;
}

bool is_depthwise(const WindowGeometry& g) {
  return g.groups == g.in_channels && g.groups == g.out_channels;
}

bool has_empty_input(const Problem& problem) {
  return std::ranges::any_of(problem.inputs, [](const TensorDesc& desc) { return desc.count() == 0; });
}

std::optional<MatMulGeometry> as_gemm(const Problem& problem) {
  if (problem.is<op::MatMul>()) return with_batch_as_rows(matmul_geometry(problem));
  const Indexer only_matrix = make_indexer({}, {});
  const WindowGeometry g = convolution_geometry(problem);
  if (!g.channels_last || g.groups != 1 || !is_identity(g.depth) || !is_identity(g.height) ||
      !is_identity(g.width))
    return std::nullopt;
  return MatMulGeometry{1,           g.batch * g.out_pixels(), g.out_channels,    g.in_channels, only_matrix,
                        only_matrix, {g.in_channels, 1},       {1, g.in_channels}};
}

std::optional<WindowGeometry> as_convolution(const Problem& problem) {
  if (!problem.is_constant(1) || has_empty_input(problem)) return std::nullopt;
  if (!problem.is<op::MatMul>()) {
    const Convolution c = describe_convolution(problem);
    return c.geometry.channels_last && !c.flipped ? std::optional(in_fewest_axes(c.geometry)) : std::nullopt;
  }
  const MatMulGeometry g = as_gemm(problem).value();
  if (g.batch != 1 || g.a.column != 1 || g.a.row != g.k) return std::nullopt;
  return WindowGeometry{
      .in_channels = g.k, .out_channels = g.n, .width = {.in = g.m, .out = g.m}, .channels_last = true};
}

MatrixStrides filter_strides_of(const Problem& problem) {
  return problem.is<op::MatMul>() ? matmul_geometry(problem).b
                                  : MatrixStrides{1, convolution_geometry(problem).filter_strides().sample};
}

bool is_tiny(const MatMulGeometry& g) {
  const int64_t results = g.batch * g.m * g.n;
  const bool reads_along_k = g.a.column == 1 && g.b.row == 1;
  return static_cast<double>(results) * static_cast<double>(g.k) <= 1 << 22 && (g.k <= 64 || reads_along_k) &&
         g.batch * g.m <= (g.k % 8 == 0 && g.n % 8 == 0 ? 4 : 256);
}

}  // namespace graven::dnn::cuda
