#include <algorithm>
#include "dnn/cuda/common/floats.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/conv/depthwise.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/conv/winograd.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/gemm/family.h"
#include "dnn/cuda/gemm/sm90/kernels.h"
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

// Halo tiles win where an implicit GEMM would leave most of its tile empty, or use each input that it fetches
// for few filters.
class HaloRule {
 public:
  HaloRule(const Problem& problem, const WindowGeometry& g)
      : problem_(problem), g_(g), profile_(profile_of(problem)) {}

  bool pays() const {
    if (g_.taps() == 1 || g_.group_inputs() > limits_.most_inputs) return false;
    if (g_.groups > 1) return is_depthwise(g_) ? pays_for_depthwise() : pays_for_groups();
    if (!is_narrow_ && !profile_.hardware.has_fast_tf32) return false;
    if (g_.out_channels <= limits_.few_channels) return true;
    if (!is_narrow_ || g_.out_channels > limits_.most_outputs || g_.out_channels % kHalvesPerVector != 0)
      return false;
    return g_.in_channels <= kMostStemChannels ? pays_for_stem() : pays_for_dense();
  }

 private:
  // Seven eighths of its products are with zeros.
  bool pays_for_depthwise() const {
    if (is_common_depthwise(g_)) return false;
    const bool is_small = outputs_per_multiprocessor(problem_) < profile_.convolution.least_strip_outputs;
    return is_small ? g_.taps() > limits_.few_taps : is_narrow_ && g_.taps() >= limits_.many_taps;
  }

  bool pays_for_groups() const {
    const int64_t channels = std::max(g_.group_inputs(), g_.group_outputs());
    return channels <= limits_.few_channels || (is_narrow_ && is_large_ && channels <= limits_.some_channels);
  }

  // Under a stride, space-to-depth packs a large window more tightly, but it takes a launch of its own.
  bool pays_for_stem() const {
    if (g_.width.taps <= g_.width.stride) return false;
    return g_.taps() <= limits_.few_taps || g_.width.stride == 1 || !is_large_ ||
           !profile_.hardware.has_warpgroups;
  }

  bool pays_for_dense() const {
    if (!is_large_ || g_.width.stride > 1 || g_.taps() < limits_.least_dense_taps) return false;
    if (g_.out_channels > limits_.some_channels) return g_.in_channels <= limits_.some_channels;
    // Hopper's GEMM is at its best where a tap fills its steps.
    return !profile_.hardware.has_warpgroups || g_.in_channels % kGemmStepK != 0;
  }

  const Problem& problem_;
  const WindowGeometry& g_;
  const GpuProfile& profile_;
  const GpuProfile::Halo& limits_ = profile_.halo;
  bool is_narrow_ = is_narrow_float(problem_.outputs[0].dtype);
  bool is_large_ = outputs_per_multiprocessor(problem_) >= limits_.many_outputs;
};

}  // namespace

bool prefers_depthwise_strips(const Problem& problem) {
  return has_depthwise_strips(problem) &&
         outputs_per_multiprocessor(problem) >= profile_of(problem).convolution.least_strip_outputs;
}

bool prefers_halo(const Problem& problem) {
  const std::optional<WindowGeometry> g = as_convolution(problem);
  if (!g || !HaloRule(problem, *g).pays()) return false;
  // A wide dilation leaves most of a halo unread.
  const std::optional<HaloConvolution> plan = plan_halo(problem);
  return plan && plan->tiling.halo.count() <= plan->tiling.tile.count() * g->taps();
}

Preference select_convolution(const Problem& problem) {
  const bool is_forward = is_forward_convolution(problem);
  if (!is_forward && !problem.is<op::ConvolutionBackwardData, op::ConvolutionBackwardFilter>()) return {};
  const Convolution c = describe_convolution(problem);
  if (is_forward && prefers_halo(problem)) return {"halo"};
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
