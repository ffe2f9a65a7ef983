#include "dnn/cuda/gemm/sm90/lowering.h"
#include <algorithm>
#include <bit>
#include "dnn/cuda/common/floats.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/common/tensor_map.h"
#include "dnn/cuda/device.h"

namespace graven::dnn::cuda {
namespace {

std::optional<WindowGeometry> geometry_of(const Problem& problem) {
  if (!device_of(problem).hardware().has_warpgroups || !is_narrow_float(problem.outputs[0].dtype))
    return std::nullopt;
  return as_convolution(problem);
}

// Pixels, and the elements of a repacked image, are counted in ints.
bool is_supported(const WindowGeometry& g) {
  constexpr int64_t kLimit = int64_t{1} << 30, kSmall = 1 << 10;
  if (g.group_outputs() % kHalvesPerVector != 0 ||
      std::max(g.batch * g.out_pixels(), g.groups * round_up(g.group_outputs(), kMaxTileN) * kSmall) > kLimit)
    return false;
  if (g.group_inputs() % kHalvesPerVector == 0) return g.batch * g.in_pixels() < kLimit && can_map_windows(g);
  if (g.groups > 1 || !is_planar(g)) return false;
  const auto is_plain = [&](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride <= axis.taps && axis.taps < kSmall && axis.pad_begin < kSmall;
  };
  if (!is_plain(g.height) || !is_plain(g.width) || g.in_channels >= kSmall) return false;
  const Lowered lowered(g);
  return std::max(lowered.image_count(), g.batch * g.in_strides().sample) < kLimit &&
         can_map_windows(lowered.geometry);
}

}  // namespace

Lowered::Lowered(const WindowGeometry& g) : given(g), geometry(g) {
  if (g.in_channels % kHalvesPerVector == 0) return;
  const int64_t channels = round_up(g.height.stride * g.width.stride * g.in_channels, kHalvesPerVector);
  const int64_t down = ceil_div(g.height.taps, g.height.stride);
  const int64_t across = ceil_div(g.width.taps, g.width.stride);
  geometry.in_channels = across * channels;
  geometry.height = {.in = g.height.out + down - 1, .out = g.height.out, .taps = down};
  geometry.width = {.in = g.width.out, .out = g.width.out};
  repack = {g, static_cast<int>(geometry.height.in), static_cast<int>(g.width.out + across - 1),
            static_cast<int>(channels)};
}

int64_t Lowered::k_of(int64_t tap) const {
  if (!repack) return tap * steps_per_tap() * kGemmStepK;
  const auto [down, row] = std::div(tap / given.width.taps, given.height.stride);
  const auto [across, column] = std::div(tap % given.width.taps, given.width.stride);
  return down * steps_per_tap() * kGemmStepK + across * repack->channels +
         (row * given.width.stride + column) * given.in_channels;
}

std::optional<Lowered> lower(const Problem& problem) {
  const std::optional<WindowGeometry> g = geometry_of(problem);
  return g && is_supported(*g) ? std::optional(Lowered(*g)) : std::nullopt;
}

int most_split_k(const Lowered& p, int m, int n, const Hardware& hardware) {
  const int64_t most =
      std::min<int64_t>({kMaxSplitK, p.steps() / 2, hardware.multiprocessors * 5 / 4 / p.tiles(m, n)});
  return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
}

}  // namespace graven::dnn::cuda
