#include <algorithm>

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/gemm/sm90/kernels.h"
#include "dnn/cuda/quantized/family.h"
#include "dnn/cuda/quantized/gemm.h"
#include "dnn/cuda/stream.h"
#include "dnn/geometry.h"
#include "dnn/quantized_geometry.h"

namespace graven::dnn::cuda {
namespace {

// The axis on an image that includes its padding, and has one pixel for each `block` of the given ones.
WindowAxis in_blocks(const WindowAxis& axis, int64_t block) {
  WindowAxis result{.out = axis.out,
                    .taps = ceil_div(axis.taps, block),
                    .stride = axis.stride / block,
                    .dilation = axis.dilation};
  result.in = result.source(result.out - 1, result.taps - 1) + 1;
  return result;
}

// The most channels that the groups of one strip span, in whole vectors.
int64_t widest_window(const WindowGeometry& g) {
  int64_t widest = 0;
  for (int64_t first = 0; first < g.out_channels; first += kStripColumns) {
    const int64_t begin = first / g.group_outputs() * g.group_inputs() / kVectorBytes * kVectorBytes;
    const int64_t end =
        ceil_div(std::min(first + kStripColumns, g.out_channels), g.group_outputs()) * g.group_inputs();
    widest = std::max(widest, round_up(end - begin, kVectorBytes));
  }
  return widest;
}

// The kernel needs pixels that are whole vectors. Other images are repacked first; where they have few
// channels, as in a network's stem, all the pixels that a stride spans become one.
class QuantizedGemm final : public Kernel {
 public:
  QuantizedGemm(const Problem& problem, IntegerTile tile)
      : hardware_(device_of(problem).hardware()), are_weights_fed_(!problem.is_constant(kWeightInput)) {
    const LinearGeometry linear = linear_geometry(problem);
    const WindowGeometry& given = linear.g;
    WindowGeometry g = given;
    int64_t block_height = 1;
    int64_t block_width = 1;
    if (given.in_channels % kVectorBytes != 0) {
      const auto block_of = [&](const WindowAxis& axis) {
        return given.groups == 1 && axis.dilation == 1 && axis.stride <= axis.taps ? axis.stride : 1;
      };
      block_height = block_of(given.height);
      block_width = block_of(given.width);
      g.height = in_blocks(given.height, block_height);
      g.width = in_blocks(given.width, block_width);
      g.in_channels = round_up(block_height * block_width * given.in_channels, kVectorBytes);
      repack_ = {.from = given,
                 .height = static_cast<int>(g.height.in),
                 .width = static_cast<int>(g.width.in),
                 .channels = static_cast<int>(g.in_channels)};
      repack_->from.batch = problem.inputs[0].count() / given.in_strides().sample;
      repack_->from.height.stride = block_height;
      repack_->from.width.stride = block_width;
      image_bytes_ = round_up(repack_->from.batch * g.in_strides().sample, kAlignment);
    }
    const int64_t window = given.groups == 1 ? g.in_channels : widest_window(given);
    gemm_ = {
        .geometry = g,
        .filter = {linear, static_cast<int>(block_height), static_cast<int>(block_width),
                   static_cast<int>(g.in_channels), static_cast<int>(window), static_cast<int>(g.width.taps),
                   static_cast<int>(ceil_div(g.taps() * window, kStepBytes)),
                   static_cast<int>(round_up(g.out_channels, int64_t{2} * kStripColumns))},
        .tile = tile,
        .steps = requantization_of(problem)};
    if (repack_) repack_->byte_padding = static_cast<uint8_t>(gemm_.steps.x.zero_point);
  }

  bool is_supported() const {
    constexpr int64_t kMostProducts = 65535;
    const WindowGeometry& g = gemm_.geometry;
    if (gemm_.tile != IntegerTile::Warps128x64 && !hardware_.has_warpgroups) return false;
    if (gemm_.tile == IntegerTile::Warpgroup128x128 && g.groups > 1) return false;
    return fits_in_ints(g) && std::max(g.height.taps, g.width.taps) <= kMostTapsPerAxis &&
           (gemm_.filter.given.filters == 1 || g.batch <= kMostProducts);
  }

  bool may_overwrite(size_t input) const override {
    return input > 0 && input == gemm_.steps.z_input && gemm_.steps.z_dtype == gemm_.steps.y_dtype;
  }
  int64_t workspace_bytes() const override { return image_bytes_ + (are_weights_fed_ ? packed_bytes() : 0); }

  void prepare(Weights& weights, Stream& /*stream*/) override {
    if (are_weights_fed_) return;
    const IntegerFilter& filter = gemm_.filter;
    const std::string layout = fmt::format("integer steps {}x{} {} {} {} {}", filter.block_height,
                                           filter.block_width, gemm_.geometry.groups, filter.given.flipped,
                                           filter.given.w_strides.output, filter.given.w_strides.channel);
    gemm_.w = static_cast<const int8_t*>(
        weights.pack(kWeightInput, layout, packed_bytes(), [&](const void* w, void* packed) {
          for (int64_t index = 0; index < filter.given.filters * filter.columns; ++index)
            filter.pack_column(static_cast<const int8_t*>(w), index, static_cast<int8_t*>(packed));
        }));
  }

  void run(const Call& call) override {
    gemm_.x = call.inputs[0];
    if (repack_) {
      repack_->x = std::exchange(gemm_.x, call.workspace);
      repack_->y = call.workspace;
      cuda::run(queue_of(call), *repack_);
    }
    if (are_weights_fed_) {
      int8_t* packed = static_cast<int8_t*>(call.workspace) + image_bytes_;
      pack(queue_of(call), gemm_.filter, call.in<int8_t>(kWeightInput), packed);
      gemm_.w = packed;
    }
    gemm_.weight_scales = call.in<float>(kWeightScaleInput);
    gemm_.bias = call.in<int32_t>(kBiasInput);
    gemm_.z = call.inputs[gemm_.steps.z_input];
    gemm_.y = call.outputs[0];
    cuda::run(queue_of(call), gemm_);
  }

 private:
  int64_t packed_bytes() const { return gemm_.filter.given.filters * gemm_.filter.bytes(); }

  const Hardware& hardware_;
  bool are_weights_fed_;
  IntegerGemm gemm_{};
  std::optional<SpaceToDepth> repack_;
  int64_t image_bytes_ = 0;
};

template <IntegerTile kTile>
KernelPtr create(const Problem& problem) {
  const WindowGeometry g = linear_geometry(problem).g;
  if (!g.channels_last || !is_planar(g) || problem.inputs[0].count() == 0 || !fits_in_ints(g)) return nullptr;
  auto kernel = std::make_unique<QuantizedGemm>(problem, kTile);
  return kernel->is_supported() ? std::move(kernel) : nullptr;
}

}  // namespace

Algorithms quantized_gemm_algorithms() {
  return for_operators({"QuantizedBatchConvBias", "QuantizedConvBias", "QuantizedMatMul"},
                       {{.name = "warpgroup_128x128", .create = create<IntegerTile::Warpgroup128x128>},
                        {.name = "warpgroup_128x64", .create = create<IntegerTile::Warpgroup128x64>},
                        {.name = "warpgroup_64x64", .create = create<IntegerTile::Warpgroup64x64>},
                        {.name = "warps_128x64", .create = create<IntegerTile::Warps128x64>}});
}

}  // namespace graven::dnn::cuda
