#include <algorithm>
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/conv/winograd.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/gemm/family.h"
#include "dnn/patterns.h"

namespace graven::dnn::cuda {
namespace {

int64_t outputs_per_multiprocessor(const Problem& problem) {
  return problem.outputs[0].count() / profile_of(problem).hardware.multiprocessors;
}

Preference select_depthwise(const Problem& problem) {
  const GpuProfile::Convolution& limits = profile_of(problem).convolution;
  const int64_t outputs = outputs_per_multiprocessor(problem);
  if (outputs < limits.least_medium_outputs) return {"depthwise_small", "depthwise_planar", "depthwise_any"};
  if (outputs < limits.least_strip_outputs) return {"depthwise_medium", "depthwise_planar", "depthwise_any"};
  return {"depthwise_strips", "depthwise_mma", "depthwise_medium", "depthwise_planar", "depthwise_any"};
}

bool can_stage(double floats, const GpuProfile::Convolution& limits) {
  return floats * sizeof(float) <= static_cast<double>(limits.most_staged_bytes);
}

int64_t winograd_tiles(const Convolution& c) {
  const WindowGeometry& g = c.geometry;
  return g.batch * ceil_div(g.height.out, kWinogradTile) * ceil_div(g.width.out, kWinogradTile);
}

// A patch whose pixels differ too much in size is computed directly, and slowly. In a gradient most may.
bool winograd_pays(const Convolution& c, const GpuProfile::Convolution& limits) {
  if (c.direction == Direction::BackwardData) return false;
  const WindowGeometry& g = c.geometry;
  const int64_t tiles = winograd_tiles(c);
  const double points =
      kWinogradPoints * static_cast<double>(tiles) * static_cast<double>(g.in_channels + g.out_channels);
  return std::min(g.in_channels, g.out_channels) >= limits.least_winograd_channels &&
         tiles >= limits.least_winograd_tiles && can_stage(points, limits);
}

// For the gradients in float32, cuDNN is far slower at any size.
bool im2col_pays(const Convolution& c, const GpuProfile::Convolution& limits) {
  const WindowGeometry& g = c.geometry;
  const int64_t pixels = g.batch * g.out_pixels();
  const double windows = static_cast<double>(pixels) * static_cast<double>(g.taps() * g.in_channels);
  const bool is_large =
      g.out_channels >= limits.least_im2col_channels && pixels >= limits.least_im2col_pixels;
  return (is_large || c.direction != Direction::Forward) && can_stage(windows, limits);
}

}  // namespace

bool prefers_depthwise_strips(const Problem& problem) {
  return has_depthwise_strips(problem) &&
         outputs_per_multiprocessor(problem) >= profile_of(problem).convolution.least_strip_outputs;
}

Preference select_convolution(const Problem& problem) {
  const bool is_forward = is_forward_convolution(problem);
  if (!is_forward && !problem.is<op::ConvolutionBackwardData, op::ConvolutionBackwardFilter>()) return {};
  const Convolution c = describe_convolution(problem);
  if (is_depthwise(c.geometry)) return select_depthwise(problem);
  const GpuProfile::Convolution& limits = profile_of(problem).convolution;
  Preference names = is_forward ? select_gemm(problem) : Preference();
  const auto wins_outright = [&] {
    return c.geometry.in_channels >= limits.deep_winograd_channels &&
           winograd_tiles(c) >= limits.many_winograd_tiles;
  };
  if (winograd_pays(c, limits)) names.insert(wins_outright() ? names.begin() : names.end(), "winograd");
  if (im2col_pays(c, limits)) names.emplace_back("im2col");
  names.insert(names.end(), {"cudnn_fused", "cudnn", "cudnn_atomic"});
  return names;
}

}  // namespace graven::dnn::cuda
