// A convolution, or either of its gradients, as a product with the matrix of its windows.
#include "dnn/cuda/conv/im2col.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/gemm/staged_gemm.h"
#include "dnn/cuda/loops/reduce.h"
#include "dnn/cuda/stream.h"
#include "dnn/cuda/table.h"

namespace graven::dnn::cuda {
namespace {

ProductShape product_shape(const Convolution& c, const Hardware& hardware) {
  const WindowGeometry& g = c.geometry;
  const int64_t cells = g.batch * g.out_cells();
  const int64_t length = g.taps() * g.in_channels;
  if (c.direction == Direction::Forward) return {1, cells, g.out_channels, length, false, true};
  if (c.direction == Direction::BackwardData) return {1, cells, length, g.out_channels};
  int64_t parts = parts_of_depth({1, g.out_channels, length, cells}, hardware);
  while (cells % parts != 0) --parts;
  return {parts, g.out_channels, length, cells / parts, true, false};
}

class Unfolded final : public Kernel {
 public:
  Unfolded(const Problem& problem, const Convolution& c)
      : convolution_(c),
        plan_(problem),
        shape_(product_shape(c, device_of(problem).hardware())),
        is_pointwise_(is_identity(c.geometry.height) && is_identity(c.geometry.width)),
        product_(*problem.device, shape_,
                 {.a = c.direction == Direction::Forward,
                  .b = c.direction == Direction::BackwardFilter && !is_pointwise_,
                  .y = c.direction == Direction::BackwardFilter ||
                       (c.direction == Direction::BackwardData && !is_pointwise_)}),
        parts_(reduce_geometry({shape_.batch, problem.outputs[0].count()}, {0})) {}

  // The algorithm "cublas" is the same, and fuses the epilogue.
  bool is_possible() const {
    return product_.is_possible() && !(is_pointwise_ && convolution_.direction == Direction::Forward);
  }
  int64_t workspace_bytes() const override { return product_.workspace_bytes(); }
  // Each element of the windows must be used often enough to pay for writing it.
  bool recommended() const override {
    const WindowGeometry& g = convolution_.geometry;
    return g.out_channels >= 64 && g.batch * g.out_cells() >= 1024 && product_.is_affordable();
  }

  void run(const Call& call) override {
    const Queue& queue = queue_of(call);
    const Convolution c = with_addresses(convolution_, call);
    auto* x = static_cast<float*>(c.x);
    auto* w = static_cast<float*>(c.w);
    auto* y = static_cast<float*>(c.y);
    const StagedProduct::Operands staged = product_.in_workspace(call);
    // Whichever operand they are, the windows come first in the workspace.
    float* windows = is_pointwise_ ? x : staged.a;
    if (!is_pointwise_ && c.direction != Direction::BackwardData) unfold(queue, c.geometry, x, windows);
    if (c.direction == Direction::Forward) {
      product_.run(call, {windows, w, y});
      plan_.apply(call, plan_.whole(call));
    } else if (c.direction == Direction::BackwardData) {
      product_.run(call, {y, w, windows});
      if (!is_pointwise_) fold(queue, c.geometry, windows, x);
    } else {
      product_.run(call, {y, windows, staged.y});
      cuda::run(queue,
                Reduction{c.dtype, schema::ReduceMode::Sum, parts_.kept, parts_.reduced, 1, staged.y, w});
    }
  }

 private:
  Convolution convolution_;
  EpiloguePlan plan_;
  ProductShape shape_;
  bool is_pointwise_;  // Then x is the matrix of windows.
  StagedProduct product_;
  ReduceGeometry parts_;
};

KernelPtr create(const Problem& problem) {
  const Convolution c = describe_convolution(problem);
  if (!can_be_staged(problem, c) || c.flipped) return nullptr;
  auto kernel = std::make_unique<Unfolded>(problem, c);
  return kernel->is_possible() ? std::move(kernel) : nullptr;
}

}  // namespace

Algorithms unfolded_algorithms() {
  return for_operators({"Convolution", "ConvBias", "ConvolutionBackwardData", "ConvolutionBackwardFilter"},
                       {{.name = "unfolded", .create = create}});
}

}  // namespace graven::dnn::cuda
