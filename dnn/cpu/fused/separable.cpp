
#include <optional>

#include "dnn/cpu/conv/depthwise.h"
#include "dnn/cpu/conv/indirect_convolution.h"
#include "dnn/cpu/conv/select.h"
#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/fused/member.h"
#include "dnn/cpu/fused/stem_member.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/simd/reduce.h"
#include "schema/reduce.h"

namespace graven::dnn::cpu {
namespace {

class SeparableChain final : public Kernel {
 public:
  // `before` holds no problem, a convolution, or a transposition and a stem. Means are output 1.
  SeparableChain(std::span<const Problem> before, const Problem& middle, const Problem* after,
                 bool gives_means = false)
      : g_(convolution_geometry(middle)),
        gives_means_(gives_means),
        threads_(threads_of(middle)),
        out_line_floats_(g_.width.out * (after != nullptr ? *after : middle).outputs[0].shape.back()) {
    size_t next_input = 0;
    if (before.size() == 2) stem_.emplace(before[1], next_input, workspace_);
    if (before.size() == 1)
      before_.emplace(before[0], next_input, workspace_, micro_kernel_for(before[0], true),
                      /*by_lines=*/true);
    middle_.emplace(middle, next_input, workspace_);
    if (after != nullptr)
      after_.emplace(*after, next_input, workspace_, micro_kernel_for(*after, true), /*by_lines=*/true);
    ring_ = workspace_.add<float>(before.empty() ? 0 : held_lines_ * in_line_floats_, threads_);
    band_ = workspace_.add<float>(after_ ? band_height_ * g_.width.out * g_.out_channels : 0, threads_);
    line_sums_ = workspace_.add<float>(gives_means ? g_.batch * g_.height.out * g_.out_channels : 0);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void prepare(Weights& weights, Stream& stream) override {
    if (stem_) stem_->prepare(weights, stream);
    if (before_) before_->prepare(weights, stream);
    middle_->prepare(weights, stream);
    if (after_) after_->prepare(weights, stream);
  }

  void run(const Call& call) override {
    std::ranges::fill(progress_, Progress());
    const int64_t lines = g_.batch * g_.height.out;
    // Neighbouring parts usually fall to one thread, which then carries its ring on.
    const int64_t parts = threads_ == 1 ? 1 : std::min<int64_t>(lines, 8 * int64_t{threads_});
    pool_of(call.stream).for_each(parts, [&](int64_t part, int thread) {
      const FlushDenormals flush;
      middle_->kernel.for_each_band(part_of(lines, parts, part), band_height_,
                                    [&](Range band) { compute_band(call, thread, band); });
    });
    for (int64_t n = 0; gives_means_ && n < g_.batch; ++n) {
      add_pixels(line_sums_.in(call) + n * g_.height.out * g_.out_channels, g_.height.out,
                 1 / static_cast<float>(g_.out_pixels()), call.out<float>(1) + n * g_.out_channels);
    }
  }

 private:
  struct alignas(128) Progress {
    int64_t next_line = -1;  // Of the output. The ring suits a band from this line alone.
    int64_t lines_made = 0;  // Of the input image.
  };

  // As tall as leaves its input and its result a small part of the second-level cache.
  int64_t choose_band_height() const {
    const int64_t line_floats = g_.height.stride * in_line_floats_ + g_.width.out * g_.out_channels;
    return std::clamp<int64_t>(cache_sizes().level2 / 4 / int64_t{sizeof(float)} / line_floats, 1,
                               DepthwiseConvolution::kMostLines);
  }

  void make_input_line(const Call& call, int thread, int64_t line, float* out) {
    if (before_) return before_->kernel.compute_line(before_->share_of(call), thread, line, nullptr, out);
    stem_->use(call, [&](const Stem& stem, const Call& own) { stem.compute_line(own, thread, line, out); });
  }

  DepthwiseConvolution::Lines fill_ring(const Call& call, int thread, Range band) {
    const int64_t y = band.begin % g_.height.out;
    Progress& progress = progress_[thread];
    if (std::exchange(progress.next_line, band.end) != band.begin || y == 0) progress.lines_made = 0;
    float* ring = ring_.in(call, thread);
    const int64_t end = std::min(g_.height.source(y + band.size() - 1, g_.height.taps - 1) + 1, g_.height.in);
    int64_t& next = progress.lines_made;
    for (next = std::max(next, g_.height.source(y, 0)); next < end; ++next) {
      make_input_line(call, thread, band.begin / g_.height.out * g_.height.in + next,
                      ring + next % held_lines_ * in_line_floats_);
    }
    return {ring, held_lines_};
  }

  void add_pixels(const float* first, int64_t count, float scale, float* sum) const {
    reductions_.sum_of_pixels({first, 1, 0, count, g_.out_channels, g_.out_channels}, scale, sum);
  }

  void compute_band(const Call& call, int thread, Range band) {
    const Call own = middle_->share_of(call);
    const DepthwiseConvolution& depthwise = middle_->kernel;
    const auto input = before_ || stem_ ? fill_ring(call, thread, band) : depthwise.image_of(own, band.begin);
    float* out = call.out<float>() + band.begin * out_line_floats_;
    float* filtered = after_ ? band_.in(call, thread) : out;
    depthwise.compute_lines(own, thread, depthwise.packed_filter(own), band, input, filtered);
    for (int64_t i = 0; gives_means_ && i < band.size(); ++i)
      add_pixels(out + i * out_line_floats_, g_.width.out, 1,
                 line_sums_.in(call) + (band.begin + i) * g_.out_channels);
    for (int64_t i = 0; after_ && i < band.size(); ++i) {
      after_->kernel.compute_line(after_->share_of(call), thread, band.begin + i,
                                  filtered + i * g_.width.out * g_.out_channels, out + i * out_line_floats_);
    }
  }

  const simd::ReduceKernels& reductions_ = simd::reduce_kernels();
  const WindowGeometry g_;
  const bool gives_means_;
  const int threads_;
  const int64_t out_line_floats_, in_line_floats_ = g_.width.in * g_.in_channels;
  const int64_t band_height_ = choose_band_height();
  const int64_t held_lines_ =
      g_.height.source(band_height_ - 1, g_.height.taps - 1) - g_.height.source(0, 0) + 1;
  WorkspaceLayout workspace_;
  std::optional<StemMember> stem_;
  std::optional<ChainMember<IndirectConvolution<float>>> before_, after_;
  std::optional<ChainMember<DepthwiseConvolution>> middle_;
  WorkspaceLayout::Part<float> ring_, band_, line_sums_;
  std::vector<Progress> progress_ = std::vector<Progress>(threads_);
};

bool is_dense(const Problem& problem) {
  return is_image_convolution(problem) && convolution_geometry(problem).groups == 1;
}

bool is_depthwise(const Problem& problem) {
  return is_image_convolution(problem) && DepthwiseConvolution::supports(problem);
}

bool averages_pixels(const Problem& problem) {
  const auto* param = problem.as<op::Reduce>();
  return param != nullptr && param->mode == schema::ReduceMode::Mean && param->axes == Axes{1, 2};
}

// The nodes before the depthwise convolution are these.
template <auto... kBefore>
struct Paths {
  static Match to_mean(const Dag& dag) {
    return dag.path({Dag::Link{kBefore}..., {.accepts = is_depthwise, .is_kept = true}, {averages_pixels}});
  }
  static Match to_pointwise(const Dag& dag) {
    return dag.path({Dag::Link{kBefore}..., {is_depthwise}, {is_pointwise_convolution}});
  }
  static Match to_depthwise(const Dag& dag) { return dag.path({Dag::Link{kBefore}..., {is_depthwise}}); }
};

KernelPtr create(const Fusion& fusion) {
  const std::span<const Problem> parts = fusion.parts;
  const auto middle = static_cast<size_t>(std::ranges::find_if(parts, is_depthwise) - parts.begin());
  const bool gives_means = !fusion.kept.empty();
  const Problem* after = gives_means || middle + 1 == parts.size() ? nullptr : &parts.back();
  return std::make_unique<SeparableChain>(parts.first(middle), parts[middle], after, gives_means);
}

FusionRule rule(Match (*match)(const Dag&)) {
  return {.name = "separable", .match = match, .create = create, .pays = separable_pays};
}

}  // namespace

FusionRules separable_rules() {
  using FromStem = Paths<transposes_to_nhwc, is_stem>;
  using FromDense = Paths<is_dense>;
  using Alone = Paths<>;
  FusionRules rules = rooted_at(
      {"Transpose"}, {rule(FromStem::to_mean), rule(FromStem::to_pointwise), rule(FromStem::to_depthwise)});
  const FusionRules others =
      rooted_at({"ConvBias", "Convolution"},
                {rule(FromDense::to_mean), rule(FromDense::to_pointwise), rule(FromDense::to_depthwise),
                 rule(Alone::to_mean), rule(Alone::to_pointwise)});
  rules.insert(rules.end(), others.begin(), others.end());
  return rules;
}

}  // namespace graven::dnn::cpu
