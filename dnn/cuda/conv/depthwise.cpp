#include "dnn/cuda/conv/depthwise.h"

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/stream.h"
#include "dnn/patterns.h"

namespace graven::dnn::cuda {
namespace {

enum class Method { SmallTiles, MediumTiles, Strips, Mma, Planar };

bool is_supported(const Problem& problem, Method method) {
  const Convolution c = describe_convolution(problem);
  const WindowGeometry& g = c.geometry;
  const EpiloguePlan plan(problem);
  if (!is_depthwise(g) || c.dtype == DType::Float64 || !problem.is_constant(1) || !plan.is_per_channel())
    return false;
  if (method == Method::Planar) return is_planar_depthwise(g);
  if (!is_common_depthwise(g) || plan.has_z()) return false;
  if (method == Method::SmallTiles || method == Method::MediumTiles) return true;
  const bool suits_mma = g.width.taps == 5 && g.width.stride == 1;
  return c.dtype == DType::Float16 && g.groups * sizeof(Half) % kVectorBytes == 0 &&
         !has_empty_input(problem) && (!plan.has_bias() || problem.is_constant(2)) &&
         (method == Method::Strips ? !suits_mma : suits_mma && !c.flipped);
}

class CommonDepthwise final : public Kernel {
 public:
  CommonDepthwise(const Problem& problem, Method method, int64_t shares_bytes = 0)
      : convolution_(describe_convolution(problem)),
        plan_(problem),
        method_(method),
        shares_bytes_(shares_bytes) {}

  int64_t workspace_bytes() const override { return shares_bytes_; }
  bool takes_row_strides() const override { return plan_.takes_row_strides(); }

  void prepare(Weights& weights, Stream& /*stream*/) override {
    if (method_ == Method::Mma) return;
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
    const Queue& queue = queue_of(call);
    Convolution c = with_addresses(convolution_, call, plan_.whole(call));
    if (filter_ != nullptr) c.w = const_cast<void*>(filter_);
    switch (method_) {
      case Method::SmallTiles: return run_depthwise_tiles(queue, c, DepthwiseTile::Small);
      case Method::MediumTiles: return run_depthwise_tiles(queue, c, DepthwiseTile::Medium);
      case Method::Strips:
        return run_depthwise_strips(queue, c, shares_bytes_ > 0 ? call.workspace : nullptr);
      case Method::Mma: return run_depthwise_mma(queue, c);
      case Method::Planar: return run_depthwise_planar(queue, c);
    }
  }

 private:
  Convolution convolution_;
  EpiloguePlan plan_;
  Method method_;
  int64_t shares_bytes_;
  const void* filter_ = nullptr;
};

template <Method kMethod>
KernelPtr create(const Problem& problem) {
  return is_supported(problem, kMethod) ? std::make_unique<CommonDepthwise>(problem, kMethod) : nullptr;
}

KernelPtr depthwise(const Problem& problem) {
  const Convolution c = describe_convolution(problem);
  if (!is_depthwise(c.geometry)) return nullptr;
  return make_kernel([c, plan = EpiloguePlan(problem)](const Call& call) {
    plan.around(call, [&](const Epilogue& epilogue) {
      run_depthwise(queue_of(call), with_addresses(c, call, epilogue));
    });
  });
}

}  // namespace

bool has_depthwise_strips(const Problem& problem) {
  return is_forward_convolution(problem) && is_supported(problem, Method::Strips);
}

KernelPtr depthwise_with_shares(const Problem& problem) {
  const WindowGeometry g = convolution_geometry(problem);
  const int64_t shares = g.batch * DepthwiseStrips(g, device_of(problem).hardware()).count() * g.groups;
  return std::make_unique<CommonDepthwise>(problem, Method::Strips, shares * sizeof(Half));
}

Algorithms depthwise_algorithms() {
  return concatenate({
      for_operators({"Convolution", "ConvBias"},
                    {{.name = "depthwise_small", .create = create<Method::SmallTiles>},
                     {.name = "depthwise_medium", .create = create<Method::MediumTiles>},
                     {.name = "depthwise_strips", .create = create<Method::Strips>},
                     {.name = "depthwise_mma", .create = create<Method::Mma>},
                     {.name = "depthwise_planar", .create = create<Method::Planar>}}),
      for_operators({"Convolution", "ConvBias", "ConvolutionBackwardData", "ConvolutionBackwardFilter"},
                    {{.name = "depthwise_any", .create = depthwise}}),
  });
}

}  // namespace graven::dnn::cuda
