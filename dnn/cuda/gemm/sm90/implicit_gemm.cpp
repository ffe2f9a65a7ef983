#include "dnn/cuda/gemm/sm90/implicit_gemm.h"

#include <algorithm>
#include <cstring>

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/common/tensor_map.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/gemm/family.h"
#include "dnn/cuda/gemm/select.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

class GemmKernel final : public Kernel {
 public:
  GemmKernel(const Problem& problem, const Lowered& lowered, GemmTiling tiling)
      : dtype_(problem.outputs[0].dtype),
        lowered_(lowered),
        plan_(problem),
        tiling_(tiling),
        has_constant_bias_(plan_.has_bias() && problem.is_constant(2)),
        filter_strides_(filter_strides_of(problem)) {}

  int64_t workspace_bytes() const override {
    return lowered_.repack ? lowered_.image_count() * kElementBytes : 0;
  }
  bool may_overwrite(size_t input) const override {
    return plan_.has_z() && input == lowered_.first_own_input + 3 && plan_.is_per_channel() &&
           !lowered_.pads_window();
  }
  bool takes_row_strides() const override { return plan_.takes_row_strides() && !lowered_.repack; }

  void prepare(Weights& weights, Stream& /*stream*/) override {
    const WindowGeometry& g = lowered_.given;
    const std::string layout = fmt::format("gemm steps of {} groups from {} in blocks of {}x{}{}", g.groups,
                                           filter_strides_.row, lowered_.repack ? g.height.stride : 0,
                                           lowered_.repack ? g.width.stride : 0, order_name());
    const int64_t count = lowered_.steps() * step_size();
    const auto pack = [&](const void* source, void* packed) {
      std::fill_n(static_cast<uint16_t*>(packed), count, 0);
      for (int64_t tap = 0; tap < g.taps(); ++tap)
        pack_tap(tap, static_cast<const uint16_t*>(source), static_cast<uint16_t*>(packed));
    };
    filter_ = weights.pack(lowered_.first_own_input + 1, layout, count * kElementBytes, pack);
    if (lowered_.glu && plan_.has_bias()) pack_bias(weights);
    if (!lowered_.pads_window()) return;
    const int64_t bytes = g.out_channels * g.filter_strides().sample * kElementBytes;
    plain_filter_ =
        weights.pack(lowered_.first_own_input + 1, "", bytes,
                     [&](const void* source, void* packed) { std::memcpy(packed, source, bytes); });
  }

  void run(const Call& whole) override {
    const void* x = whole.inputs[lowered_.x_input];
    const Call call = whole.from_input(lowered_.first_own_input);
    if (lowered_.repack) {
      lowered_.repack->x = std::exchange(x, call.workspace);
      lowered_.repack->dtype = dtype_;
      lowered_.repack->y = call.workspace;
      cuda::run(queue_of(call), *lowered_.repack);
    }
    const WindowGeometry& g = lowered_.geometry;
    std::optional<CUtensorMap> factors;
    if (lowered_.factors_input)
      factors = map_rows(whole.inputs[*lowered_.factors_input], g.batch, g.in_channels, g.in_channels,
                         kScaledSamples);
    const RowStrides strides =
        whole.row_strides.or_dense(lowered_.pixel_stride(), g.out_channels / (lowered_.glu ? 2 : 1));
    plan_.around(call, [&](Epilogue epilogue) {
      if (lowered_.glu) epilogue = {.bias = packed_bias_, .activation = lowered_.glu->activation};
      (tiling_.schedule == GemmSchedule::Blocks ? run_blocks : run_ping_pong)(
          queue_of(call),
          {dtype_, map_of(x, strides.input), lowered_.rows(), g, tiling_, epilogue, has_constant_bias_,
           filter_, call.outputs[0], strides.output, factors, lowered_.glu.has_value()});
      if (!lowered_.pads_window()) return;
      const void* const operands[] = {lowered_.repack->x, plain_filter_};
      const Convolution given{dtype_, Direction::Forward, lowered_.given};
      repair_padded_windows(queue_of(call),
                            with_addresses(given, {operands, call.outputs, nullptr, call.stream}, epilogue),
                            lowered_.repack->is_planar_float32);
    });
  }

 private:
  static constexpr int64_t kElementBytes = sizeof(uint16_t);

  int64_t padded_group() const { return round_up(lowered_.given.group_outputs(), kMaxTileN); }
  int64_t step_size() const { return lowered_.given.groups * padded_group() * kGemmStepK; }

  // Where the kernel expects the filter of an output channel.
  int64_t place_of(int64_t channel) const {
    if (!lowered_.glu) return channel;
    const auto [half, within] = std::div(channel, lowered_.given.out_channels / 2);
    return within / kGluRun * 2 * kGluRun + (half == lowered_.glu->gate_half ? 0 : kGluRun) +
           within % kGluRun;
  }
  std::string order_name() const {
    return lowered_.glu ? fmt::format(", gated by half {}", lowered_.glu->gate_half) : "";
  }

  void pack_bias(Weights& weights) {
    const int64_t channels = lowered_.given.out_channels;
    const auto pack = [&](const void* source, void* packed) {
      for (int64_t channel = 0; channel < channels; ++channel)
        static_cast<uint16_t*>(packed)[place_of(channel)] = static_cast<const uint16_t*>(source)[channel];
    };
    packed_bias_ =
        weights.pack(lowered_.first_own_input + 2, "bias" + order_name(), channels * kElementBytes, pack);
  }

  CUtensorMap map_of(const void* x, int64_t pixel_stride) const {
    const WindowGeometry& g = lowered_.geometry;
    return lowered_.is_pointwise()
               ? map_rows(x, g.batch * g.in_pixels(), g.in_channels, pixel_stride,
                          tiling_.m / tiling_.multicast_blocks())
               : map_windows(x, g, pixel_stride, lowered_.row_pixels() * pixel_stride, tiling_.m);
  }

  // A step's worth of channels at a time, which keeps both sides in the cache whichever way the source lies.
  void pack_tap(int64_t tap, const uint16_t* source, uint16_t* packed) const {
    const int64_t per_step = step_size();
    const int64_t channels = lowered_.given.group_inputs();
    const int64_t start = lowered_.k_of(tap);
    const MatrixStrides strides = filter_strides_;
    for (int64_t first = 0; first < channels; first += kGemmStepK) {
      const int64_t end = std::min(first + kGemmStepK, channels);
      for (int64_t filter = 0; filter < lowered_.given.out_channels; ++filter) {
        const uint16_t* own = source + filter * strides.column + tap * channels * strides.row;
        const auto [group, within] = std::div(place_of(filter), lowered_.given.group_outputs());
        const int64_t row = packed_position(group * padded_group() + within, 0);
        for (int64_t c = first; c < end; ++c) {
          const auto k = static_cast<uint64_t>(start + c);
          packed[k / kGemmStepK * per_step + (row ^ k % kGemmStepK)] = own[c * strides.row];
        }
      }
    }
  }

  DType dtype_;
  Lowered lowered_;
  EpiloguePlan plan_;
  GemmTiling tiling_;
  bool has_constant_bias_;
  MatrixStrides filter_strides_;
  const void *filter_ = nullptr, *plain_filter_ = nullptr, *packed_bias_ = nullptr;
};

template <int kM, int kN, bool kSplitK, GemmSchedule kSchedule = GemmSchedule::Blocks>
KernelPtr create(const Problem& problem) {
  const std::optional<Lowered> supported = lower(problem);
  if (!supported) return nullptr;
  const Lowered& lowered = *supported;
  const Hardware& hardware = device_of(problem).hardware();
  const GemmTiling tiling{kM, kN, kSplitK ? most_split_k(lowered, kM, kN, hardware) : 1, kSchedule};
  if ((kSplitK && tiling.split_k == 1) || (tiling.multicast_blocks() > 1 && !lowered.is_pointwise()))
    return nullptr;
  return make_implicit_gemm(problem, lowered, tiling);
}

}  // namespace

KernelPtr make_implicit_gemm(const Problem& problem, const Lowered& lowered, GemmTiling tiling) {
  return std::make_unique<GemmKernel>(problem, lowered, tiling);
}

std::string algorithm_name(const GemmTiling& tiling) {
  if (tiling.schedule == GemmSchedule::PingPong) return "gemm_ping_pong";
  if (tiling.schedule == GemmSchedule::MulticastPingPong) return "gemm_ping_pong_multicast";
  return fmt::format("gemm_{}x{}{}", tiling.m, tiling.n, tiling.split_k > 1 ? "_split_k" : "");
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
