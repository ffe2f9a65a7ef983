#include "dnn/cpu/separable_chain.h"

#include <optional>

#include "dnn/cpu/depthwise.h"
#include "dnn/cpu/indirect_convolution.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {
namespace {

// Shorter lines would leave the register tiles of the matrix product partly empty.
constexpr int64_t kShortestLine = 24;

bool is_image_convolution(const Problem& problem) {
  return (problem.op == "ConvBias" || problem.op == "Convolution") && ConvolutionKernel::supports(problem) &&
         problem.inputs[0].rank() == 4 && problem.is_constant(1);
}

// One whose filter stays in the cache from line to line, and is too shallow for Winograd to pay.
bool can_run_by_lines(const Problem& problem) {
  if (!is_image_convolution(problem) || problem.inputs[1].bytes() > cache_sizes().level2 / 4) return false;
  const WindowGeometry g = convolution_geometry(problem);
  return g.groups == 1 && g.width.out >= kShortestLine && (g.taps() == 1 || g.in_channels <= 4);
}

bool is_better_paired(const Problem& problem) {
  const KernelPtr paired = create_paired<IndirectConvolution<float>>(problem);
  return paired && paired->recommended();
}

bool is_worth_skipping(const TensorDesc& link) {
  return link.bytes() > cache_sizes().level2;
}

// One kernel of the chain, with its share of the inputs and the workspace.
template <class K>
class Member final : Weights {
 public:
  template <class... Args>
  Member(const Problem& problem, size_t& next_input, WorkspaceLayout& workspace, Args... args)
      : kernel(problem, args...),
        first_input_(std::exchange(next_input, next_input + problem.inputs.size())),
        workspace_(workspace.add<std::byte>(kernel.workspace_bytes())) {}

  void prepare(Weights& weights, Stream& stream) {
    chain_weights_ = &weights;
    kernel.prepare(*this, stream);
  }
  Call share_of(const Call& call) const {
    return {call.inputs + first_input_, call.outputs, workspace_.in(call), call.stream};
  }

  K kernel;

 private:
  const void* pack(size_t input, std::string_view layout, int64_t bytes, Packer packer) override {
    return chain_weights_->pack(first_input_ + input, layout, bytes, packer);
  }

  size_t first_input_;
  WorkspaceLayout::Part<std::byte> workspace_;
  Weights* chain_weights_ = nullptr;
};

class SeparableChain final : public Kernel {
 public:
  SeparableChain(const Problem* before, const Problem& middle, const Problem* after)
      : g_(convolution_geometry(middle)),
        threads_(threads_of(middle)),
        held_lines_((g_.height.taps - 1) * g_.height.dilation + 1),
        out_line_floats_(g_.width.out * (after != nullptr ? *after : middle).outputs[0].shape.back()) {
    size_t next_input = 0;
    if (before != nullptr)
      before_.emplace(*before, next_input, workspace_, is_better_paired(*before), /*by_lines=*/true);
    middle_.emplace(middle, next_input, workspace_);
    if (after != nullptr)
      after_.emplace(*after, next_input, workspace_, is_better_paired(*after), /*by_lines=*/true);
    ring_ = workspace_.add<float>(before_ ? held_lines_ * g_.width.in * g_.in_channels : 0, threads_);
    line_ = workspace_.add<float>(after_ ? g_.width.out * g_.out_channels : 0, threads_);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void prepare(Weights& weights, Stream& stream) override {
    if (before_) before_->prepare(weights, stream);
    middle_->prepare(weights, stream);
    if (after_) after_->prepare(weights, stream);
  }

  void run(const Call& call) override {
    std::ranges::fill(progress_, Progress());
    const int64_t lines = g_.batch * g_.height.out;
    // Neighbouring parts usually fall to one thread, which then carries its ring on.
    const int64_t parts = std::min<int64_t>(lines, 4 * int64_t{threads_});
    pool_of(call.stream).for_each(parts, [&](int64_t part, int thread) {
      const FlushDenormals flush;
      const Range range = part_of(lines, parts, part);
      for (int64_t line = range.begin; line < range.end; ++line) compute_line(call, thread, line);
    });
  }

 private:
  struct alignas(128) Progress {
    int64_t next_line = -1;  // Of the output. The ring suits this line alone.
    int64_t lines_made = 0;  // Of the input image.
  };

  DepthwiseConvolution::Lines fill_ring(const Call& call, int thread, int64_t line) {
    const int64_t y = line % g_.height.out;
    Progress& progress = progress_[thread];
    if (std::exchange(progress.next_line, line + 1) != line || y == 0) progress.lines_made = 0;
    float* ring = ring_.in(call, thread);
    const int64_t top = g_.height.source(y, 0);
    int64_t& next = progress.lines_made;
    for (next = std::max(next, top); next < std::min(top + held_lines_, g_.height.in); ++next) {
      before_->kernel.compute_line(before_->share_of(call), thread,
                                   line / g_.height.out * g_.height.in + next, nullptr,
                                   ring + next % held_lines_ * g_.width.in * g_.in_channels);
    }
    return {ring, held_lines_};
  }

  void compute_line(const Call& call, int thread, int64_t line) {
    const Call own = middle_->share_of(call);
    const DepthwiseConvolution& depthwise = middle_->kernel;
    const auto input = before_ ? fill_ring(call, thread, line) : depthwise.image_of(own, line);
    float* out = call.out<float>() + line * out_line_floats_;
    float* filtered = after_ ? line_.in(call, thread) : out;
    depthwise.compute_line(own, thread, depthwise.packed_filter(own), line, input, filtered);
    if (after_) after_->kernel.compute_line(after_->share_of(call), thread, line, filtered, out);
  }

  const WindowGeometry g_;
  const int threads_;
  const int64_t held_lines_, out_line_floats_;
  WorkspaceLayout workspace_;
  std::optional<Member<IndirectConvolution<float>>> before_, after_;
  std::optional<Member<DepthwiseConvolution>> middle_;
  WorkspaceLayout::Part<float> ring_, line_;
  std::vector<Progress> progress_ = std::vector<Progress>(threads_);
};

}  // namespace

Fusion fuse_separable_chain(std::span<const Problem> chain) {
  const bool has_before = can_run_by_lines(chain[0]) && is_worth_skipping(chain[0].outputs[0]);
  const std::span<const Problem> rest = chain.subspan(has_before ? 1 : 0);
  if (!is_image_convolution(rest[0]) || !DepthwiseConvolution::supports(rest[0]) ||
      !DepthwiseConvolution(rest[0]).recommended())
    return {};
  const bool has_after = rest.size() > 1 && can_run_by_lines(rest[1]) &&
                         IndirectConvolution<float>(rest[1]).is_pointwise() &&
                         (has_before || is_worth_skipping(rest[0].outputs[0]));
  if (!has_before && !has_after) return {};
  static constexpr Algorithm kAlgorithm{.op = "ConvBias", .name = "separable"};
  return {has_before && has_after ? 3U : 2U, &kAlgorithm,
          std::make_unique<SeparableChain>(has_before ? &chain[0] : nullptr, rest[0],
                                           has_after ? &rest[1] : nullptr)};
}

}  // namespace graven::dnn::cpu
