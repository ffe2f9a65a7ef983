#include "dnn/cuda/gemm/sm90/kernels.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/common/tensor_map.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/stream.h"
#include "dnn/cuda/table.h"
#include "schema/elemwise.h"
#include "schema/tensor.h"

namespace graven::dnn::cuda {
namespace {

constexpr int64_t kChunk = kVectorBytes / sizeof(Half);

// A GEMM is a convolution over one row of pixels.
std::optional<WindowGeometry> geometry_of(const Problem& problem) {
  if (problem.op != "MatMul") {
    const Convolution c = describe_convolution(problem);
    const bool fits =
        c.geometry.channels_last && c.geometry.groups == 1 && is_planar(c.geometry) && !c.flipped;
    return fits ? std::optional(c.geometry) : std::nullopt;
  }
  const MatMulGeometry g = as_gemm(problem).value();
  if (g.batch != 1 || g.a.column != 1 || g.a.row != g.k) return std::nullopt;
  return WindowGeometry{
      .in_channels = g.k, .out_channels = g.n, .width = {.in = g.m, .out = g.m}, .channels_last = true};
}

// A convolution as the kernel sees it. TMA needs channels in multiples of 8. Others, as in a
// network's stem, go through space-to-k, after which the taps of a row lie side by side and count as the
// channels of one.
struct Lowered {
  WindowGeometry given, geometry;
  std::optional<SpaceToDepth> repack;
  // Among the inputs of a fused step. A stem's Cast and Transpose come first, as does a gate's
  // multiplication.
  size_t x_input = 0, first_own_input = 0;
  std::optional<size_t> gate_input;

  explicit Lowered(const WindowGeometry& g) : given(g), geometry(g) {
    if (g.in_channels % kChunk == 0) return;
    const int64_t channels = round_up(g.height.stride * g.width.stride * g.in_channels, kChunk);
    const int64_t down = ceil_div(g.height.taps, g.height.stride);
    const int64_t across = ceil_div(g.width.taps, g.width.stride);
    geometry.in_channels = across * channels;
    geometry.height = {.in = g.height.out + down - 1, .out = g.height.out, .taps = down};
    geometry.width = {.in = g.width.out, .out = g.width.out};
    repack = {g, static_cast<int>(geometry.height.in), static_cast<int>(g.width.out + across - 1),
              static_cast<int>(channels)};
  }

  // Whether space-to-k has added taps, with zeros for weights.
  bool pads_window() const {
    return repack &&
           (given.height.taps % given.height.stride != 0 || given.width.taps % given.width.stride != 0);
  }
  bool is_pointwise() const {
    return is_identity(geometry.height) && is_identity(geometry.width) &&
           pixel_stride() == geometry.in_channels;
  }
  int64_t pixel_stride() const { return repack ? repack->channels : geometry.in_channels; }
  int64_t row_stride() const { return (repack ? repack->width : geometry.width.in) * pixel_stride(); }
  int64_t image_count() const { return geometry.batch * geometry.height.in * row_stride(); }
  int64_t steps_per_tap() const { return ceil_div(geometry.in_channels, kGemmStepK); }
  int64_t steps() const { return geometry.taps() * steps_per_tap(); }
  int64_t tiles(int m, int n) const {
    return ceil_div(given.batch * given.out_pixels(), m) * ceil_div(given.out_channels, n);
  }

  // Where the channels of one of the given taps start along the K of the GEMM.
  int64_t k_of(int64_t tap) const {
    if (!repack) return tap * steps_per_tap() * kGemmStepK;
    const auto [down, row] = std::div(tap / given.width.taps, given.height.stride);
    const auto [across, column] = std::div(tap % given.width.taps, given.width.stride);
    return down * steps_per_tap() * kGemmStepK + across * repack->channels +
           (row * given.width.stride + column) * given.in_channels;
  }
};

// Pixels, and the elements of a repacked image, are counted in ints.
bool is_supported(const WindowGeometry& g) {
  constexpr int64_t kLimit = int64_t{1} << 30, kSmall = 1 << 10;
  if (g.out_channels % kChunk != 0 || std::max(g.batch * g.out_pixels(), g.out_channels * kSmall) > kLimit)
    return false;
  if (g.in_channels % kChunk == 0) return g.batch * g.in_pixels() < kLimit && can_map_windows(g);
  const auto is_plain = [&](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride <= axis.taps && axis.taps < kSmall && axis.pad_begin < kSmall;
  };
  if (!is_plain(g.height) || !is_plain(g.width) || g.in_channels >= kSmall) return false;
  const Lowered lowered(g);
  return std::max(lowered.image_count(), g.batch * g.in_strides().sample) < kLimit &&
         can_map_windows(lowered.geometry);
}

// As many as leave each block two steps, and about a multiprocessor of its own.
int most_split_k(const Lowered& p, int m, int n, const Hardware& hardware) {
  const int64_t most =
      std::min<int64_t>({kMaxSplitK, p.steps() / 2, hardware.multiprocessors * 5 / 4 / p.tiles(m, n)});
  return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
}

// Small tiles while they do not fill the chip; beyond that, wider ones for deeper GEMMs.
GemmTiling blocks_by_rule(const Lowered& p, const EpiloguePlan& plan, const Hardware& hardware) {
  const int64_t columns = p.given.out_channels;
  const int64_t waves = p.tiles(64, 64) / hardware.multiprocessors;
  if (waves == 0 && p.tiles(64, 32) <= hardware.multiprocessors * 5 / 4) {
    if (p.steps() < 8) return {64, 32};
    const int split_k = most_split_k(p, 64, 32, hardware);
    return split_k < 4 && p.steps() >= 16 ? GemmTiling{64, 64, most_split_k(p, 64, 64, hardware)}
                                          : GemmTiling{64, 32, split_k};
  }
  if (columns <= 32) return {waves < 2 ? 64 : 128, 32};
  // Taller tiles spare a deep GEMM a second wave.
  if (waves == 1 && p.steps() >= 8 && p.tiles(128, 64) <= hardware.multiprocessors) return {128, 64};
  if (waves < 2 || plan.has_z()) return {64, 64};
  if (waves >= 16 && p.steps() >= 8 && columns >= 1024) return {128, 128};
  const bool fills_wide = round_up(columns, 128) == round_up(columns, 64);
  return fills_wide && (p.steps() >= 4 || columns < 128) ? GemmTiling{64, 128} : GemmTiling{128, 64};
}

// The libraries' kernels are the better ones for deep, wide GEMMs whose epilogue they fuse.
bool leaves_to_libraries(const Lowered& p, const EpiloguePlan& plan, const Hardware& hardware) {
  const auto kind = plan.activation().kind;
  const bool is_linear = kind == schema::ActivationKind::Identity;
  if (p.repack || p.given.out_channels < 256 || (!is_linear && kind != schema::ActivationKind::Relu))
    return false;
  const int64_t steps_per_multiprocessor = p.steps() * p.tiles(64, 32) / hardware.multiprocessors;
  if (is_linear && p.is_pointwise() && p.steps() >= 12 && steps_per_multiprocessor >= 16) return true;
  return p.steps() >= (plan.has_z() ? 8 : 4) && p.tiles(128, 128) >= hardware.multiprocessors / 2;
}

// Ping-pong needs deep GEMMs of wide tiles, and would wait for z with the tensor cores idle.
GemmTiling tiling_by_rule(const Lowered& p, const EpiloguePlan& plan, const Hardware& hardware) {
  const int64_t columns = p.given.out_channels, tiles = p.tiles(128, 128);
  const auto fills = [&](int64_t width) { return round_up(columns, width) * 7 <= columns * 8; };
  if (plan.has_z() || !fills(128)) return blocks_by_rule(p, plan, hardware);
  const bool fills_chip =
      2 * tiles >= hardware.multiprocessors && tiles * p.steps() / hardware.multiprocessors >= 20;
  if (!p.is_pointwise() && p.steps() >= 16 && fills_chip) return {128, 128, 1, GemmSchedule::PingPong};
  if (p.is_pointwise() && p.steps() >= 8 && tiles >= int64_t{2} * hardware.multiprocessors && fills(256))
    return {128, 128, 1, GemmSchedule::MulticastPingPong};
  return blocks_by_rule(p, plan, hardware);
}

// Their larger tiles win back a plain GEMM once it is so deep that finishing a tile hardly counts.
bool beats_libraries(const Lowered& p, const GemmTiling& tiling) {
  return tiling.schedule != GemmSchedule::Blocks && (!p.is_pointwise() || p.steps() <= 16);
}

class GemmKernel final : public Kernel {
 public:
  GemmKernel(const Problem& problem, const Lowered& lowered, GemmTiling tiling, bool recommended)
      : lowered_(lowered),
        plan_(problem),
        tiling_(tiling),
        recommended_(recommended),
        has_constant_bias_(plan_.has_bias() && problem.is_constant(2)),
        filter_strides_(problem.op == "MatMul" ? matmul_geometry(problem).b
                                               : MatrixStrides{1, lowered.given.filter_strides().sample}) {}

  int64_t workspace_bytes() const override {
    return lowered_.repack ? lowered_.image_count() * kHalfBytes : 0;
  }
  bool recommended() const override { return recommended_; }
  bool may_overwrite(size_t input) const override {
    return input == lowered_.first_own_input + 3 && plan_.is_per_channel() && !lowered_.pads_window();
  }

  void prepare(Weights& weights, Stream& /*stream*/) override {
    const WindowGeometry& g = lowered_.given;
    const int64_t step_size = round_up(g.out_channels, kMaxTileN) * kGemmStepK;
    const std::string layout =
        fmt::format("gemm steps from {} in blocks of {}x{}", filter_strides_.row,
                    lowered_.repack ? g.height.stride : 0, lowered_.repack ? g.width.stride : 0);
    filter_ = weights.pack(lowered_.first_own_input + 1, layout, lowered_.steps() * step_size * kHalfBytes,
                           [&](const void* source, void* packed) {
                             std::fill_n(static_cast<Half*>(packed), lowered_.steps() * step_size, Half());
                             for (int64_t tap = 0; tap < g.taps(); ++tap)
                               pack_tap(tap, step_size, static_cast<const Half*>(source),
                                        static_cast<Half*>(packed));
                           });
    if (!lowered_.pads_window()) return;
    const int64_t bytes = g.out_channels * g.filter_strides().sample * kHalfBytes;
    plain_filter_ =
        weights.pack(lowered_.first_own_input + 1, "", bytes,
                     [&](const void* source, void* packed) { std::memcpy(packed, source, bytes); });
  }

  void run(const Call& whole) override {
    const void* x = whole.inputs[lowered_.x_input];
    const Call call = from_input(whole, lowered_.first_own_input);
    if (lowered_.repack) {
      lowered_.repack->x = std::exchange(x, call.workspace);
      lowered_.repack->y = call.workspace;
      cuda::run(queue_of(call), *lowered_.repack);
    }
    const WindowGeometry& g = lowered_.geometry;
    const CUtensorMap map =
        lowered_.is_pointwise()
            ? map_rows(x, g.batch * g.in_pixels(), g.in_channels, tiling_.m / tiling_.multicast_blocks())
            : map_windows(x, g, lowered_.pixel_stride(), lowered_.row_stride(), tiling_.m);
    std::optional<CUtensorMap> gate;
    if (lowered_.gate_input)
      gate = map_rows(whole.inputs[*lowered_.gate_input], g.batch, g.in_channels, kGatedSamples);
    plan_.around(call, [&](const Epilogue& epilogue) {
      (tiling_.schedule == GemmSchedule::Blocks ? run_blocks : run_ping_pong)(
          queue_of(call), {map, lowered_.is_pointwise(), g, tiling_, epilogue, has_constant_bias_, filter_,
                           call.outputs[0], gate});
      if (!lowered_.pads_window()) return;
      const void* const operands[] = {lowered_.repack->x, plain_filter_};
      const Convolution given{DType::Float16, Direction::Forward, lowered_.given};
      repair_convolution(queue_of(call),
                         with_addresses(given, {operands, call.outputs, nullptr, call.stream}, epilogue),
                         lowered_.repack->is_planar_float32);
    });
  }

 private:
  static constexpr int64_t kHalfBytes = sizeof(Half);

  // A step's worth of channels at a time, which keeps both sides in the cache whichever way the source lies.
  void pack_tap(int64_t tap, int64_t step_size, const Half* source, Half* packed) const {
    const int64_t channels = lowered_.given.in_channels;
    const int64_t start = lowered_.k_of(tap);
    const MatrixStrides strides = filter_strides_;
    for (int64_t first = 0; first < channels; first += kGemmStepK) {
      const int64_t end = std::min(first + kGemmStepK, channels);
      for (int64_t filter = 0; filter < lowered_.given.out_channels; ++filter) {
        const Half* from = source + filter * strides.column + tap * channels * strides.row;
        const int64_t row = packed_position(filter, 0);
        for (int64_t c = first; c < end; ++c) {
          const auto k = static_cast<uint64_t>(start + c);
          packed[k / kGemmStepK * step_size + (row ^ k % kGemmStepK)] = from[c * strides.row];
        }
      }
    }
  }

  Lowered lowered_;
  EpiloguePlan plan_;
  GemmTiling tiling_;
  bool recommended_, has_constant_bias_;
  MatrixStrides filter_strides_;
  const void *filter_ = nullptr, *plain_filter_ = nullptr;
};

std::optional<Lowered> lower(const Problem& problem) {
  if (!device_of(problem).hardware().has_warpgroups || problem.outputs[0].dtype != DType::Float16 ||
      !problem.is_constant(1) || has_empty_input(problem)) {
    return std::nullopt;
  }
  const std::optional<WindowGeometry> g = geometry_of(problem);
  return g && is_supported(*g) ? std::optional(Lowered(*g)) : std::nullopt;
}

template <int kM, int kN, bool kSplitK, GemmSchedule kSchedule = GemmSchedule::Blocks>
KernelPtr create(const Problem& problem) {
  const std::optional<Lowered> supported = lower(problem);
  if (!supported) return nullptr;
  const Lowered& lowered = *supported;
  const Hardware& hardware = device_of(problem).hardware();
  const GemmTiling tiling{kM, kN, kSplitK ? most_split_k(lowered, kM, kN, hardware) : 1, kSchedule};
  if ((kSplitK && tiling.split_k == 1) || (tiling.multicast_blocks() > 1 && !lowered.is_pointwise()))
    return nullptr;
  const GemmTiling ruled = tiling_by_rule(lowered, EpiloguePlan(problem), hardware);
  const std::optional<MatMulGeometry> product = as_gemm(problem);
  const bool recommended =
      ruled == tiling && !(product && is_tiny(*product)) &&
      (beats_libraries(lowered, tiling) || !leaves_to_libraries(lowered, EpiloguePlan(problem), hardware));
  return std::make_unique<GemmKernel>(problem, lowered, tiling, recommended);
}

}  // namespace

Fusion fuse_stem(std::span<const Problem> chain) {
  if (chain.size() < 3 || chain[0].op != "Cast" || chain[0].inputs[0].dtype != DType::Float32 ||
      chain[1].op != "Transpose" ||
      chain[1].param.as<schema::TransposeParam>().permutation != Axes{0, 2, 3, 1} ||
      (chain[2].op != "ConvBias" && chain[2].op != "Convolution")) {
    return {};
  }
  std::optional<Lowered> lowered = lower(chain[2]);
  if (!lowered || !lowered->repack) return {};
  lowered->repack->is_planar_float32 = true;
  lowered->first_own_input = 2;
  const GemmTiling tiling = tiling_by_rule(*lowered, EpiloguePlan(chain[2]), device_of(chain[2]).hardware());
  static constexpr Algorithm kAlgorithm{.op = "ConvBias", .name = "stem"};
  return {3, &kAlgorithm, std::make_unique<GemmKernel>(chain[2], *lowered, tiling, true)};
}

Fusion fuse_gated_convolution(std::span<const Problem> chain) {
  const Problem& scaling = chain[0];
  const Shape& x = scaling.outputs[0].shape;
  if (scaling.op != "Elemwise" ||
      scaling.param.as<schema::ElemwiseParam>().mode != schema::ElemwiseMode::Multiply || x.size() != 4 ||
      (chain[1].op != "ConvBias" && chain[1].op != "Convolution")) {
    return {};
  }
  const size_t gate = scaling.inputs[0].shape == x ? 1 : 0;
  if (scaling.inputs[1 - gate].shape != x || scaling.inputs[gate].shape != Shape{x[0], 1, 1, x[3]} ||
      x[1] * x[2] * (kGatedSamples - 1) < kGatedTileM - 1) {
    return {};
  }
  std::optional<Lowered> lowered = lower(chain[1]);
  const EpiloguePlan plan(chain[1]);
  const Hardware& hardware = device_of(scaling).hardware();
  if (!lowered || lowered->repack || !lowered->is_pointwise() ||
      leaves_to_libraries(*lowered, plan, hardware))
    return {};
  lowered->x_input = 1 - gate;
  lowered->gate_input = gate;
  lowered->first_own_input = 2;
  GemmTiling tiling = blocks_by_rule(*lowered, plan, hardware);
  tiling.m = kGatedTileM;
  static constexpr Algorithm kAlgorithm{.op = "ConvBias", .name = "gated_gemm"};
  return {2, &kAlgorithm, std::make_unique<GemmKernel>(chain[1], *lowered, tiling, true)};
}

Algorithms implicit_gemm_algorithms() {
  return for_operators({"Convolution", "ConvBias", "MatMul"},
                       {{.name = "gemm_128x128", .create = create<128, 128, false>},
                        {.name = "gemm_128x64", .create = create<128, 64, false>},
                        {.name = "gemm_128x32", .create = create<128, 32, false>},
                        {.name = "gemm_64x128", .create = create<64, 128, false>},
                        {.name = "gemm_64x64", .create = create<64, 64, false>},
                        {.name = "gemm_64x32", .create = create<64, 32, false>},
                        {.name = "gemm_64x64_split_k", .create = create<64, 64, true>},
                        {.name = "gemm_64x32_split_k", .create = create<64, 32, true>},
                        {.name = "gemm_ping_pong", .create = create<128, 128, false, GemmSchedule::PingPong>},
                        {.name = "gemm_ping_pong_multicast",
                         .create = create<128, 128, false, GemmSchedule::MulticastPingPong>}});
}

}  // namespace graven::dnn::cuda
