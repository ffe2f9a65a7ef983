#include "dnn/cuda/algorithms.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/kernels/depthwise_boxes.h"
#include "dnn/cuda/linear.h"
#include "dnn/cuda/stream.h"
#include "dnn/cuda/tensor_map.h"

namespace graven::dnn::cuda {
namespace {

DepthwiseTile tile_by_rule(const Problem& problem) {
  const int64_t outputs = problem.outputs[0].count() / device_of(problem).hardware().multiprocessors;
  if (outputs < 1000) return DepthwiseTile::Small;
  return outputs < 10000 || problem.outputs[0].dtype != DType::Float16 ? DepthwiseTile::Medium
                                                                       : DepthwiseTile::Large;
}

template <DepthwiseTile kTile>
class TiledDepthwise final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    const Convolution c = describe_convolution(problem);
    const EpiloguePlan plan(problem);
    return is_depthwise(c.geometry) && has_depthwise_tiles(c.dtype, c.geometry) && problem.is_constant(1) &&
           plan.is_per_channel() && !plan.has_z() &&
           (kTile != DepthwiseTile::Large || c.dtype == DType::Float16);
  }

  explicit TiledDepthwise(const Problem& problem)
      : convolution_(describe_convolution(problem)),
        plan_(problem),
        recommended_(tile_by_rule(problem) == kTile) {}

  bool recommended() const override { return recommended_; }

  void prepare(Weights& weights, Stream& /*stream*/) override {
    const int64_t channels = convolution_.geometry.groups;
    const int64_t taps = convolution_.geometry.taps();
    const bool flipped = convolution_.flipped;
    filter_ = weights.pack(1, flipped ? "flipped taps first" : "taps first",
                           channels * taps * int64_t{sizeof(float)}, [&](const void* source, void* packed) {
                             for (int64_t i = 0; i < channels * taps; ++i) {
                               const int64_t tap = flipped ? taps - 1 - i % taps : i % taps;
                               static_cast<float*>(packed)[tap * channels + i / taps] =
                                   static_cast<float>(load_element<double>(source, convolution_.dtype, i));
                             }
                           });
  }

  void run(const Call& call) override {
    Convolution c = with_addresses(convolution_, call, plan_.whole(call));
    c.w = const_cast<void*>(filter_);
    run_depthwise_tiles(queue_of(call), c, kTile);
  }

 private:
  Convolution convolution_;
  EpiloguePlan plan_;
  bool recommended_;
  const void* filter_ = nullptr;
};

// A box has 64 channels. The smaller window is bound by memory, and loses where many of those are spare.
bool gains_from_boxes(const WindowGeometry& g) {
  const double used = static_cast<double>(g.groups) / static_cast<double>(round_up(g.groups, 64));
  return used >= (g.width.taps == 3 ? 0.875 : 0.5);
}

class BoxedDepthwise final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    const WindowGeometry g = describe_convolution(problem).geometry;
    return TiledDepthwise<DepthwiseTile::Large>::supports(problem) &&
           device_of(problem).hardware().has_warpgroups && !has_empty_input(problem) && g.width.stride == 1 &&
           g.groups * sizeof(Half) % kVectorBytes == 0;
  }

  explicit BoxedDepthwise(const Problem& problem)
      : convolution_(describe_convolution(problem)),
        plan_(problem),
        box_(depthwise_box(convolution_.geometry)),
        recommended_(tile_by_rule(problem) == DepthwiseTile::Large &&
                     gains_from_boxes(convolution_.geometry)) {}

  bool recommended() const override { return recommended_; }

  void run(const Call& call) override {
    const WindowGeometry& g = convolution_.geometry;
    const CUtensorMap x = map_boxes(call.inputs[0], {g.batch, g.height.in, g.width.in}, g.groups,
                                    {box_.samples, box_.in_rows, box_.in_columns});
    const CUtensorMap y = map_boxes(call.outputs[0], {g.batch, g.height.out, g.width.out}, g.groups,
                                    {box_.samples, DepthwiseBox::kRows, box_.columns});
    cuda::run(queue_of(call),
              DepthwiseBoxes{x, y, g, convolution_.flipped, plan_.whole(call), call.inputs[1]});
  }

 private:
  Convolution convolution_;
  EpiloguePlan plan_;
  DepthwiseBox box_;
  bool recommended_;
};

KernelPtr depthwise(const Problem& problem) {
  const Convolution c = describe_convolution(problem);
  if (!is_depthwise(c.geometry)) return nullptr;
  return make_kernel([c, plan = EpiloguePlan(problem)](const Call& call) {
    plan.around(call, [&](const Epilogue& epilogue) {
      run_depthwise(queue_of(call), with_addresses(c, call, epilogue));
    });
  });
}

template <DepthwiseTile kTile>
Algorithm tiled(std::string_view name) {
  return {.name = name, .create = create_if_supported<TiledDepthwise<kTile>>};
}

}  // namespace

Algorithms depthwise_algorithms() {
  using enum DepthwiseTile;
  return concatenate({
      for_operators({"Convolution", "ConvBias"},
                    {{.name = "depthwise_boxes", .create = create_if_supported<BoxedDepthwise>},
                     tiled<Small>("depthwise_small"),
                     tiled<Medium>("depthwise_medium"),
                     tiled<Large>("depthwise_large")}),
      for_operators({"Convolution", "ConvBias", "ConvolutionBackwardData", "ConvolutionBackwardFilter"},
                    {{.name = "depthwise_any", .create = depthwise}}),
  });
}

}  // namespace graven::dnn::cuda
