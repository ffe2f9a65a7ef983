#include <cstring>

#include "dnn/cuda/common/floats.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/conv/halo_plan.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

class HaloKernel final : public Kernel {
 public:
  HaloKernel(const Problem& problem, const HaloConvolution& convolution, size_t first_own_input)
      : convolution_(convolution), epilogue_(problem), first_own_input_(first_own_input) {}

  bool may_overwrite(size_t input) const override {
    return input == first_own_input_ + 3 && epilogue_.is_per_channel();
  }
  bool takes_row_strides() const override { return epilogue_.takes_row_strides(); }

  void prepare(Weights& weights, Stream& /*stream*/) override {
    const HaloConvolution::Channels& channels = convolution_.channels;
    const int64_t bytes = int64_t{channels.bundles} * channels.filter_bytes();
    const WindowGeometry& g = convolution_.geometry;
    convolution_.w = weights.pack(
        first_own_input_ + 1,
        fmt::format("halo strips of {} filters of {} taps in {} groups", g.out_channels, g.taps(), g.groups),
        bytes, [&](const void* source, void* packed) {
          std::memset(packed, 0, bytes);
          pack_halo_filters(convolution_, source, packed);
        });
  }

  void run(const Call& call) override {
    convolution_.x = call.inputs[0];
    convolution_.y = call.outputs[0];
    convolution_.pixel_strides = pixel_strides_of(convolution_.geometry, call);
    epilogue_.around(call.from_input(first_own_input_), [&](const Epilogue& epilogue) {
      convolution_.epilogue = epilogue;
      cuda::run(queue_of(call), convolution_);
    });
  }

 private:
  HaloConvolution convolution_;
  EpiloguePlan epilogue_;
  size_t first_own_input_;
};

KernelPtr create(const Problem& problem) {
  const std::optional<HaloConvolution> plan = plan_halo(problem);
  return plan ? std::make_unique<HaloKernel>(problem, *plan, 0) : nullptr;
}

}  // namespace

std::optional<HaloConvolution> plan_halo(const Problem& problem) {
  const DType dtype = problem.outputs[0].dtype;
  const std::optional<WindowGeometry> g = as_convolution(problem);
  if (!g || !is_usual_float(dtype)) return std::nullopt;
  return plan_halo(dtype, *g, device_of(problem).hardware());
}

KernelPtr halo_from_planar_float32(const Problem& convolution, size_t first_own_input) {
  HaloConvolution planar = plan_halo(convolution).value();
  planar.is_planar_float32 = true;
  return std::make_unique<HaloKernel>(convolution, planar, first_own_input);
}

Algorithms halo_algorithms() {
  return for_operators({"Convolution", "ConvBias"}, {{.name = "halo", .create = create}});
}

}  // namespace graven::dnn::cuda
