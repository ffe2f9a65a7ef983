// A 3x3 convolution, or either of its gradients, as 36 GEMMs with a quarter of the multiplications.
#include "dnn/cuda/conv/winograd.h"

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/gemm/staged_gemm.h"
#include "dnn/cuda/stream.h"
#include "dnn/filter_zeros.h"

namespace graven::dnn::cuda {
namespace {

// The gradient of the data is a convolution too: of dy, with the filter turned round.
WindowGeometry as_forward(const Convolution& c) {
  WindowGeometry g = c.geometry;
  if (c.direction != Direction::BackwardData) return g;
  std::swap(g.in_channels, g.out_channels);
  for (WindowAxis* axis : {&g.height, &g.width}) {
    std::swap(axis->in, axis->out);
    axis->pad_begin = kWinogradTaps - 1 - axis->pad_begin;
  }
  return g;
}

int64_t tile_count(const WindowGeometry& g) {
  return g.batch * ceil_div(g.height.out, kWinogradTile) * ceil_div(g.width.out, kWinogradTile);
}

GemmShape gemm_shape(const Convolution& c, const Hardware& hardware) {
  const WindowGeometry g = as_forward(c);
  if (c.direction != Direction::BackwardFilter) {
    return {kWinogradPoints, tile_count(g), g.out_channels,
            g.in_channels,   false,         c.direction == Direction::Forward};
  }
  GemmShape shape{kWinogradPoints, g.out_channels, g.in_channels, tile_count(g), true, false};
  const int64_t parts = split_k_for(shape, hardware);
  shape.batch *= parts;
  shape.k = ceil_div(shape.k, parts);
  return shape;
}

class Winograd final : public Kernel {
 public:
  Winograd(const Problem& problem, const Convolution& c)
      : convolution_(c),
        plan_(problem),
        shape_(gemm_shape(c, device_of(problem).hardware())),
        gemm_(*problem.device, shape_, {}),
        filter_{static_cast<int>(c.geometry.out_channels), static_cast<int>(c.geometry.in_channels),
                c.flipped != (c.direction == Direction::BackwardData),
                c.direction == Direction::BackwardData} {
    const WindowGeometry g = as_forward(c);
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    const auto tiled = [&](int64_t height, int64_t width, int64_t channels) {
      return TiledImage{narrow(g.batch),
                        narrow(height),
                        narrow(width),
                        narrow(channels),
                        narrow(ceil_div(g.height.out, kWinogradTile)),
                        narrow(ceil_div(g.width.out, kWinogradTile)),
                        narrow(round_up(tile_count(g), parts()))};
    };
    patches_ = tiled(g.height.in, g.width.in, g.in_channels);
    patches_.pad_top = narrow(g.height.pad_begin);
    patches_.pad_left = narrow(g.width.pad_begin);
    tiles_ = tiled(g.height.out, g.width.out, g.out_channels);
  }

  bool is_possible() const { return gemm_.is_possible(); }
  int64_t workspace_bytes() const override {
    return flags_offset() + round_up(patches_.tiles, kAlignment) +
           (pixel_count() + patches_.channels) * int64_t{sizeof(float)};
  }
  bool may_overwrite(size_t input) const override { return input == 3 && plan_.is_per_channel(); }

  void run(const Call& call) override {
    const Queue& queue = queue_of(call);
    const auto [a, b, y] = gemm_.in_workspace(call);
    const Patches patches = patches_of(call);
    if (convolution_.direction == Direction::BackwardFilter) {
      tiles_to_points(queue, tiles_, call.in<float>(1), a);
      patches_to_points(queue, patches, filter_, b);
      gemm_.run(call, {a, b, y});
      return points_to_filter(queue, patches, filter_, call.in<float>(1), y, parts(), call.out<float>());
    }
    filter_.w = call.in<float>(filter_.is_transposed ? 0 : 1);
    filter_to_points(queue, filter_, b);
    patches_to_points(queue, patches, filter_, a);
    gemm_.run(call, {a, b, y});
    plan_.around(call, [&, points = y](const Epilogue& epilogue) {
      points_to_tiles(queue, patches, filter_, tiles_, points, epilogue, call.out<float>());
    });
  }

 private:
  int64_t pixel_count() const { return int64_t{patches_.batch} * patches_.height * patches_.width; }
  int64_t flags_offset() const { return round_up(gemm_.workspace_bytes(), kAlignment); }

  // In the workspace, the flags, energies and largest weights follow the GEMM's part.
  Patches patches_of(const Call& call) const {
    bool* flags = static_cast<bool*>(call.workspace) + flags_offset();
    auto* energies = reinterpret_cast<float*>(flags + round_up(patches_.tiles, kAlignment));
    return {
        patches_, tiles_.height,           tiles_.width, call.in<float>(filter_.is_transposed ? 1 : 0), flags,
        energies, energies + pixel_count()};
  }

  int parts() const { return static_cast<int>(shape_.batch / kWinogradPoints); }

  Convolution convolution_;
  EpiloguePlan plan_;
  GemmShape shape_;
  StagedGemm gemm_;
  WinogradFilter filter_;
  TiledImage patches_{}, tiles_{};
};

// The check of each patch counts on every weight of a window.
bool has_patterns_of_zeros(const Problem& problem, const Convolution& c) {
  if (c.direction != Direction::Forward || !problem.is_constant(1)) return false;
  const WindowGeometry& g = c.geometry;
  const FilterZeros zeros =
      find_filter_zeros(reinterpret_cast<const float*>(problem.constants[1].data()), g.out_channels, g.taps(),
                        g.in_channels, [](int64_t) { return true; });
  return zeros.masks_taps || std::ranges::count(zeros.skips_channel, true) > 0;
}

KernelPtr create(const Problem& problem) {
  const Convolution c = describe_convolution(problem);
  const auto fits = [](const WindowAxis& axis) {
    return axis.taps == kWinogradTaps && axis.stride == 1 && axis.dilation == 1;
  };
  if (!can_be_staged(problem, c) || !fits(c.geometry.height) || !fits(c.geometry.width)) return nullptr;
  if (has_patterns_of_zeros(problem, c)) return nullptr;
  auto kernel = std::make_unique<Winograd>(problem, c);
  return kernel->is_possible() ? std::move(kernel) : nullptr;
}

}  // namespace

Algorithms winograd_algorithms() {
  return for_operators({"Convolution", "ConvBias", "ConvolutionBackwardData", "ConvolutionBackwardFilter"},
                       {{.name = "winograd", .create = create}});
}

}  // namespace graven::dnn::cuda
