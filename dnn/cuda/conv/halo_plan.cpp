#include "dnn/cuda/conv/halo_plan.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/dtype.h"
#include "base/shape.h"

namespace graven::dnn::cuda {
namespace {

using Channels = HaloConvolution::Channels;
using Extents = HaloConvolution::Extents;
using Tiling = HaloConvolution::Tiling;

constexpr int64_t kNarrowestStrip = 8;

// Offsets into the tensors are ints, and so are the sizes of a halo even before it is known to fit.
bool has_int_sizes(const WindowGeometry& g) {
  constexpr int64_t kMostElements = 1 << 30, kMostReach = 1 << 9, kMostFilterElements = 1 << 22;
  const auto is_short = [](const WindowAxis& axis) {
    return std::max({axis.taps * axis.dilation, axis.stride, axis.pad_begin}) < kMostReach;
  };
  return is_short(g.depth) && is_short(g.height) && is_short(g.width) &&
         g.batch * std::max(g.in_strides().sample, g.out_strides().sample) < kMostElements &&
         g.out_channels * g.filter_strides().sample < kMostFilterElements;
}

// Wide strips read the inputs less often, which is worth leaving some of them empty.
int64_t strip_for(int64_t outputs) {
  constexpr int64_t kMedium = 2 * kNarrowestStrip, kWide = 4 * kNarrowestStrip;
  if (outputs <= kNarrowestStrip) return kNarrowestStrip;
  return 3 * round_up(outputs, kWide) < 4 * round_up(outputs, kMedium) ? kWide : kMedium;
}

Channels channels_of(const WindowGeometry& g, int64_t element_bytes) {
  const int64_t lanes = kVectorBytes / element_bytes;
  const int64_t groups =
      std::min(g.groups, std::max(lanes / std::gcd(g.group_inputs(), lanes),
                                  kNarrowestStrip / std::gcd(g.group_outputs(), kNarrowestStrip)));
  const int64_t inputs = groups * g.group_inputs();
  const int64_t outputs = groups * g.group_outputs();
  const int64_t vectors = ceil_div(inputs, lanes);
  const int64_t strip = strip_for(outputs);
  return {.inputs = static_cast<int>(inputs),
          .outputs = static_cast<int>(outputs),
          .vectors = static_cast<int>(vectors),
          .steps = static_cast<int>(ceil_div(g.taps() * vectors, 2)),
          .strip = static_cast<int>(strip),
          .strips = static_cast<int>(ceil_div(outputs, strip)),
          .bundles = static_cast<int>(ceil_div(g.groups, groups))};
}

// The shortest parts of which no more are needed than of parts of `most`.
int even_part(int64_t whole, int64_t most) {
  return static_cast<int>(ceil_div(whole, ceil_div(whole, std::max<int64_t>(most, 1))));
}

int inputs_for(const WindowAxis& axis, int outputs) {
  return static_cast<int>((outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1);
}

class Planner {
 public:
  Planner(DType dtype, const WindowGeometry& g, const Hardware& hardware)
      : g_(g),
        hardware_(hardware),
        element_bytes_(static_cast<int>(size_of(dtype))),
        best_{dtype, g, channels_of(g, element_bytes_)} {}

  std::optional<HaloConvolution> plan() {
    constexpr int kCacheLineVectors = 8;
    if (int64_t{c_.strips} * c_.steps * c_.strip * HaloConvolution::kStepBytes > hardware_.shared_bytes)
      return std::nullopt;
    for (const int vectors : {kCacheLineVectors, kCacheLineVectors / 4}) {
      const int bundles = even_part(c_.bundles, vectors / c_.vectors);
      for (const int pixels : {512, 256, 128, 64, 32}) {
        for (const Extents& tile : tiles_of(pixels)) {
          consider({.tile = tile, .warp_pixels = 32, .bundles = bundles});
          if (element_bytes_ == 2) consider({.tile = tile, .warp_pixels = 64, .bundles = bundles});
        }
      }
      if (bundles == 1) break;
    }
    return std::isfinite(least_cycles_) ? std::optional(best_) : std::nullopt;
  }

 private:
  // Flat ones of several widths and, for a window with depth, a thick one.
  std::vector<Extents> tiles_of(int pixels) const {
    std::vector<Extents> tiles;
    const auto add = [&](int most_width, int least_depth) {
      const int width = even_part(g_.width.out, std::min(most_width, pixels));
      const int height = even_part(g_.height.out, pixels / width / least_depth);
      tiles.push_back({even_part(g_.depth.out, pixels / width / height), height, width});
    };
    for (const int width : {16, 32, pixels}) add(width, 1);
    if (g_.depth.taps > 1) add(8, 4);
    return tiles;
  }

  // For one step of one job: the longer of its reads of shared memory and its products.
  double step_cycles(const Tiling& t) const {
    constexpr double kBytesPerCycle = 128, kCyclesPerProduct = 1.7, kSplitFactor = 3.5;
    const double reading = (t.warp_pixels + c_.strip) * HaloConvolution::kStepBytes / kBytesPerCycle + 1;
    const double products = t.warp_pixels / 16.0 * c_.strip / 8 * kCyclesPerProduct;
    return std::max(reading, element_bytes_ == 2 ? products : products * kSplitFactor);
  }

  int64_t tile_count(const Tiling& t) const {
    return g_.batch * ceil_div(g_.depth.out, t.tile.depth) * ceil_div(g_.height.out, t.tile.height) *
           ceil_div(g_.width.out, t.tile.width);
  }

  void consider(Tiling t) {
    t.halo = {inputs_for(g_.depth, t.tile.depth), inputs_for(g_.height, t.tile.height),
              static_cast<int>(round_up(inputs_for(g_.width, t.tile.width), g_.width.stride))};
    if (1.0 * t.halo.depth * t.halo.height * t.halo.width * t.pixel_bytes(c_) > hardware_.shared_bytes)
      return;
    for (t.stages = 1; t.stages <= 2 && t.shared_bytes(c_) <= hardware_.shared_bytes; ++t.stages) {
      const double cycles = deal_out(t);
      if (cycles >= least_cycles_) continue;
      least_cycles_ = cycles;
      best_.tiling = t;
    }
  }

  // Chooses the threads and blocks, and gives the cycles. A multiprocessor is bound by its throughput, or
  // else by the time that each block waits for itself.
  double deal_out(Tiling& t) const {
    constexpr int kReservedBytes = 1024, kSmallBlock = 128, kWarp = 32, kSchedulers = 4;
    constexpr double kJobCycles = 60, kFillLatency = 1500, kStepLatency = 40, kFillBytesPerCycle = 24;
    const int64_t slabs = ceil_div(c_.bundles, t.bundles);
    const int64_t tiles = tile_count(t);
    const int64_t each = ceil_div(tiles * slabs, hardware_.multiprocessors);
    const int by_memory = (hardware_.shared_bytes + kReservedBytes) / (t.shared_bytes(c_) + kReservedBytes);
    t.threads = std::min<int64_t>(by_memory, each) >= 4 ? kSmallBlock : 2 * kSmallBlock;
    const int residents = std::min(
        by_memory, HaloConvolution::resident_threads(c_.strip, t.warp_pixels, element_bytes_) / t.threads);
    t.blocks = static_cast<int>(
        slabs * (t.stages == 1 ? tiles : even_part(tiles, residents * hardware_.multiprocessors / slabs)));

    const int jobs = t.padded_pixels() / t.warp_pixels * t.bundles * c_.strips;
    const double job = c_.steps * step_cycles(t) + kJobCycles;
    const double filling = t.halo.count() * t.bundles * c_.vectors * kVectorBytes / kFillBytesPerCycle;
    const double filters = t.bundles * c_.filter_bytes() / kFillBytesPerCycle;
    const double throughput = static_cast<double>(each) * (jobs * job + filling);
    const double computing = static_cast<double>(ceil_div(jobs, t.threads / kWarp)) *
                             std::max(kSchedulers * job, c_.steps * kStepLatency);
    const auto rounds = static_cast<double>(ceil_div(each, residents));
    const double latency = rounds * (computing + filling) + (t.stages == 1 ? rounds : 1) * kFillLatency;
    return std::hypot(throughput, latency) +
           static_cast<double>(ceil_div(t.blocks, hardware_.multiprocessors)) * filters;
  }

  const WindowGeometry& g_;
  const Hardware& hardware_;
  int element_bytes_;
  HaloConvolution best_;
  double least_cycles_ = INFINITY;
  const Channels& c_ = best_.channels;
};

}  // namespace

std::optional<HaloConvolution> plan_halo(DType dtype, WindowGeometry g, const Hardware& hardware) {
  if (!has_int_sizes(g)) return std::nullopt;
  if (is_planar(g)) {
    g.depth = {.in = g.batch, .out = g.batch};
    g.batch = 1;
  }
  return Planner(dtype, g, hardware).plan();
}

void pack_halo_filters(const HaloConvolution& convolution, const void* filters, void* packed) {
  const WindowGeometry& g = convolution.geometry;
  const Channels& c = convolution.channels;
  const int64_t element_bytes = size_of(convolution.dtype);
  const auto lanes = static_cast<int>(kVectorBytes / element_bytes);
  const auto group_inputs = static_cast<int>(g.group_inputs());
  const auto* from = static_cast<const std::byte*>(filters);
  for (int channel = 0; channel < g.out_channels; ++channel) {
    const int filter = channel % c.outputs;
    const int64_t strip = channel / c.outputs * c.strips + filter / c.strip;
    std::byte* const to = static_cast<std::byte*>(packed) + strip * (c.filter_bytes() / c.strips);
    const auto first = static_cast<int>(filter / g.group_outputs() * group_inputs);
    for (int tap = 0; tap < g.taps(); ++tap) {
      for (int input = first; input < first + group_inputs; ++input, from += element_bytes) {
        const int position = HaloConvolution::packed_position(c.strip, lanes, filter % c.strip,
                                                              tap * c.vectors * lanes + input);
        std::memcpy(to + position * element_bytes, from, element_bytes);
      }
    }
  }
}

}  // namespace graven::dnn::cuda
