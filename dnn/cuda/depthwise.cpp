#include "dnn/cuda/algorithms.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/linear.h"
#include "dnn/cuda/stream.h"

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
                    {tiled<Small>("depthwise_small"), tiled<Medium>("depthwise_medium"),
                     tiled<Large>("depthwise_large")}),
      for_operators({"Convolution", "ConvBias", "ConvolutionBackwardData", "ConvolutionBackwardFilter"},
                    {{.name = "depthwise_any", .create = depthwise}}),
  });
}

}  // namespace graven::dnn::cuda
