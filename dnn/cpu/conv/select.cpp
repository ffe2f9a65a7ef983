#include "dnn/cpu/conv/select.h"
#include "dnn/cpu/conv/depthwise.h"
#include "dnn/cpu/conv/indirect_convolution.h"
#include "dnn/cpu/conv/planar.h"
#include "dnn/cpu/conv/winograd_tiles.h"
#include "dnn/cpu/gemm/select.h"
#include "dnn/patterns.h"

namespace graven::dnn::cpu {
namespace {

// Estimates of each method's time, in multiply-adds.
class Costs {
 public:
  explicit Costs(const Problem& problem)
      : g_(convolution_geometry(problem)),
        profile_(profile_of(problem)),
        is_rectified_(problem.has_rectified_input) {}

  // A timing must not decide between it and Winograd's method, whose results differ in their last bits.
  double direct() const {
    const bool skips_zeros = is_rectified_ && suits_sparse(band_gemm(g_), profile_);
    const double whole = gemm(g_.taps() * g_.batch * g_.out_pixels(), g_.taps());
    return whole * share_outside_padding() * (skips_zeros ? profile_.convolution.sparse_share : 1);
  }

  double winograd(int method_points) const {
    if (winograd_kernels_for(g_, method_points) == nullptr) return INFINITY;
    const AxisTiling down(g_.height, method_points);
    const AxisTiling across(g_.width, method_points);
    const int64_t tile_points = down.points * across.points;
    const int64_t points = tile_points * g_.batch * down.count * across.count;
    return gemm(points, tile_points) + transforms(points);
  }

  double lean_winograd() const {
    const int64_t tiles = g_.batch * AxisTiling(g_.height, simd::kLeanPoints).count *
                          AxisTiling(g_.width, simd::kLeanPoints).count;
    const int64_t groups = ceil_div(tiles, simd::kLeanTiles);
    const int64_t points = groups * simd::kLeanTiles * simd::kLeanPoints * simd::kLeanPoints;
    return gemm(points + groups * profile_.convolution.filter_transform_cost, g_.taps()) + transforms(points);
  }

 private:
  // The arguments are for one input and one output channel. With few tiles, the time to fetch a larger filter
  // from memory outweighs the multiplications saved.
  double gemm(int64_t multiply_adds, int64_t weights) const {
    const int64_t channel_pairs = g_.in_channels / count_bands(g_) * g_.out_channels;
    return static_cast<double>(channel_pairs) *
           static_cast<double>(multiply_adds + profile_.convolution.weight_fetch_cost * weights);
  }

  // Each group's accuracy is checked apart, a vector at a time.
  double transforms(int64_t points) const {
    const int64_t channels = g_.in_channels + g_.out_channels + (g_.groups - 1) * profile_.float_lanes;
    return profile_.convolution.transform_cost * static_cast<double>(channels) * static_cast<double>(points);
  }

  // The direct method skips the lines that lie in the padding.
  double share_outside_padding() const {
    const WindowAxis& height = g_.height;
    double lines = 0;
    for (int64_t tap = 0; tap < height.taps; ++tap) {
      // Its input lines, as the taps of a single pixel.
      const WindowAxis read{.in = height.in,
                            .taps = height.out,
                            .dilation = height.stride,
                            .pad_begin = -height.source(0, tap)};
      lines += static_cast<double>(taps_inside(read, 0).size());
    }
    return lines / static_cast<double>(height.taps) / static_cast<double>(height.out);
  }

  WindowGeometry g_;
  const CpuProfile& profile_;
  bool is_rectified_;
};

bool winograd_pays(const Problem& problem, std::optional<int> points) {
  const Costs costs(problem);
  return points && costs.winograd(*points) <= costs.direct();
}

Preference winograd_preference(const Problem& problem) {
  if (const std::optional<Problem> folded = folded_problem(problem))
    return winograd_pays(*folded, cheapest_winograd_points(*folded)) ? Preference{"winograd_folded"}
                                                                     : Preference();
  const std::optional<int> points = cheapest_winograd_points(problem);
  if (!points) return {};
  Preference names;
  const Costs costs(problem);
  if (supports_lean_winograd(problem) &&
      costs.lean_winograd() <= std::min(costs.winograd(*points), costs.direct()))
    names.emplace_back("winograd_lean");
  if (winograd_pays(problem, points)) names.push_back(fmt::format("winograd{}", *points));
  return names;
}

}  // namespace

// Wider groups fill the GEMM's tiles, and gain from Winograd.
bool prefers_depthwise(const Problem& problem) {
  if (!DepthwiseConvolution::supports(problem)) return false;
  const WindowGeometry g = convolution_geometry(problem);
  const bool is_narrow = g.group_inputs() <= profile_of(problem).float_lanes;
  return g.group_inputs() == 1 || (is_narrow && g.taps() > 1 && 2 * g.width.out > simd::kDepthwisePixels);
}

bool prefers_dots(const Problem& problem) {
  if (!is_forward_convolution(problem) || !ConvolutionKernel::supports(problem)) return false;
  const CpuProfile& profile = profile_of(problem);
  const WindowGeometry g = convolution_geometry(problem);
  const int64_t run = g.in_channels * (g.width.dilation == 1 ? g.width.taps : 1);
  const CpuProfile::Convolution& limits = profile.convolution;
  const int64_t least_vectors =
      run % profile.float_lanes == 0 ? limits.least_dot_vectors : limits.least_ragged_dot_vectors;
  return g.groups == 1 && g.out_channels <= limits.most_dot_outputs && g.taps() <= limits.most_dot_taps &&
         g.width.out >= limits.least_dot_width && run >= least_vectors * profile.float_lanes;
}

bool prefers_planar(const Problem& problem) {
  if (!supports_planar(problem)) return false;
  const CpuProfile::Convolution& limits = profile_of(problem).convolution;
  const WindowGeometry g = convolution_geometry(problem);
  if (!is_forward_convolution(problem)) return g.in_channels <= limits.most_planar_transposed_outputs;
  // Making planes of the input takes as long as a pointwise GEMM.
  return g.out_channels <= limits.most_planar_outputs && g.width.out >= limits.least_planar_width &&
         (g.taps() > 1 || g.in_channels <= limits.most_planar_outputs);
}

MicroKernelKind micro_kernel_for(const Problem& problem, bool by_lines) {
  return select_micro_kernel(band_gemm(convolution_geometry(problem), by_lines), profile_of(problem),
                             problem.has_rectified_input);
}

std::optional<int> cheapest_winograd_points(const Problem& problem) {
  if (problem.inputs[0].rank() > 4) return std::nullopt;
  const Costs costs(problem);
  const auto cost_of = [&](int points) { return costs.winograd(points); };
  const int points = std::ranges::min({8, 6, 5, 4}, {}, cost_of);
  return std::isfinite(cost_of(points)) ? std::optional(points) : std::nullopt;
}

Preference select_convolution(const Problem& problem) {
  if (prefers_dots(problem)) return {"dots"};
  if (prefers_planar(problem)) return {"planar"};
  if (!is_forward_convolution(problem) || !ConvolutionKernel::supports(problem)) return {};
  if (prefers_depthwise(problem)) return {"depthwise"};
  Preference names = winograd_preference(problem);
  names.emplace_back(algorithm_name(micro_kernel_for(problem)));
  return names;
}

}  // namespace graven::dnn::cpu
