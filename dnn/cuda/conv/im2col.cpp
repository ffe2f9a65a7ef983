// A convolution, or either of its gradients, as a GEMM with the matrix of its windows.
#include "dnn/cuda/conv/im2col.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/gemm/staged_gemm.h"
#include "dnn/cuda/loops/reduce.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

GemmShape gemm_shape(const Convolution& c, const Hardware& hardware) {
  const WindowGeometry& g = c.geometry;
  const int64_t pixels = g.batch * g.out_pixels();
  const int64_t length = g.taps() * g.in_channels;
  if (c.direction == Direction::Forward) return {1, pixels, g.out_channels, length, false, true};
  if (c.direction == Direction::BackwardData) return {1, pixels, length, g.out_channels};
  int64_t parts = split_k_for({1, g.out_channels, length, pixels}, hardware);
  while (pixels % parts != 0) --parts;
  return {parts, g.out_channels, length, pixels / parts, true, false};
}

class Im2col final : public Kernel {
 public:
  Im2col(const Problem& problem, const Convolution& c)
      : convolution_(c),
        plan_(problem),
        shape_(gemm_shape(c, device_of(problem).hardware())),
        is_pointwise_(is_identity(c.geometry.height) && is_identity(c.geometry.width)),
        gemm_(*problem.device, shape_,
              {.a = c.direction == Direction::Forward,
               .b = c.direction == Direction::BackwardFilter && !is_pointwise_,
               .y = c.direction == Direction::BackwardFilter ||
                    (c.direction == Direction::BackwardData && !is_pointwise_)}),
        parts_(reduce_geometry({shape_.batch, problem.outputs[0].count()}, {0})) {}

  // The algorithm "cublas" is the same, and fuses the epilogue.
  bool is_possible() const {
    return gemm_.is_possible() && !(is_pointwise_ && convolution_.direction == Direction::Forward);
  }
  int64_t workspace_bytes() const override { return gemm_.workspace_bytes(); }

  void run(const Call& call) override {
    const Queue& queue = queue_of(call);
    const Convolution c = with_addresses(convolution_, call);
    auto* x = static_cast<float*>(c.x);
    auto* w = static_cast<float*>(c.w);
    auto* y = static_cast<float*>(c.y);
    const StagedGemm::Operands staged = gemm_.in_workspace(call);
    // Whichever operand they are, the windows come first in the workspace.
    float* windows = is_pointwise_ ? x : staged.a;
    if (!is_pointwise_ && c.direction != Direction::BackwardData) im2col(queue, c.geometry, x, windows);
    if (c.direction == Direction::Forward) {
      gemm_.run(call, {windows, w, y});
      plan_.apply(call, plan_.whole(call));
    } else if (c.direction == Direction::BackwardData) {
      gemm_.run(call, {y, w, windows});
      if (!is_pointwise_) col2im(queue, c.geometry, windows, x);
    } else {
      gemm_.run(call, {y, windows, staged.y});
      cuda::run(queue,
                Reduction{c.dtype, schema::ReduceMode::Sum, parts_.kept, parts_.reduced, 1, staged.y, w});
    }
  }

 private:
  Convolution convolution_;
  EpiloguePlan plan_;
  GemmShape shape_;
  bool is_pointwise_;  // Then x is the matrix of windows.
  StagedGemm gemm_;
  ReduceGeometry parts_;
};

KernelPtr create(const Problem& problem) {
  const Convolution c = describe_convolution(problem);
  if (!can_be_staged(problem, c) || c.flipped) return nullptr;
  auto kernel = std::make_unique<Im2col>(problem, c);
  return kernel->is_possible() ? std::move(kernel) : nullptr;
}

}  // namespace

Algorithms im2col_algorithms() {
  return for_operators({"Convolution", "ConvBias", "ConvolutionBackwardData", "ConvolutionBackwardFilter"},
                       {{.name = "im2col", .create = create}});
}

}  // namespace graven::dnn::cuda
