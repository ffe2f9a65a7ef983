
#include "dnn/cpu/conv/indirect_convolution.h"
#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/fused/member.h"
#include "dnn/cpu/simd/reduce.h"

namespace graven::dnn::cpu {
namespace {

// The product of two such numbers neither overflows nor underflows.
bool is_moderate(float factor) {
  return factor == 0 || (std::abs(factor) > 0x1p-60F && std::abs(factor) < 0x1p60F);
}

class GatedConvolution final : public Kernel {
 public:
  GatedConvolution(size_t gate_input, const Problem& convolution, size_t next_input = 2)
      : g_(convolution_geometry(convolution)),
        gate_input_(gate_input),
        last_sample_(threads_of(convolution)),
        convolution_(convolution, next_input, workspace_, MicroKernelKind::Tiles, /*by_lines=*/true),
        filter_(workspace_.add<float>(convolution_.kernel.gemm().packed_size(), threads_of(convolution))),
        scaled_line_(workspace_.add<float>(g_.width.in * g_.in_channels, threads_of(convolution))) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  void prepare(Weights& weights, Stream& stream) override { convolution_.prepare(weights, stream); }

  void run(const Call& call) override {
    last_sample_.forget_all();
    const Call own = convolution_.share_of(call);
    const int64_t in_line = g_.width.in * g_.in_channels;
    const int64_t out_line = g_.width.out * g_.out_channels;
    pool_of(call.stream).for_ranges(g_.batch * g_.height.out, in_line, [&](Range lines, int thread) {
      float* w = filter_.in(call, thread);
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        const int64_t sample = line / g_.height.out;
        const float* gate = call.in<float>(gate_input_) + sample * g_.in_channels;
        const float* x = call.in<float>(1 - gate_input_) + line * in_line;
        float* out = call.out<float>() + line * out_line;
        if (std::all_of(gate, gate + g_.in_channels, is_moderate)) {
          if (!last_sample_.repeats(thread, sample)) scale_filter(own, gate, w);
          convolution_.kernel.compute_line(own, thread, line, x, out, w);
        } else {
          float* scaled = scaled_line_.in(call, thread);
          for (int64_t pixel = 0; pixel < in_line; pixel += g_.in_channels)
            std::transform(gate, gate + g_.in_channels, x + pixel, scaled + pixel, std::multiplies());
          convolution_.kernel.compute_line(own, thread, line, scaled, out);
        }
      }
    });
  }

 private:
  void scale_filter(const Call& own, const float* gate, float* w) const {
    const Gemm& gemm = convolution_.kernel.gemm();
    std::copy_n(convolution_.kernel.packed_filter(own), gemm.packed_size(), w);
    for (int64_t panel = 0; panel < gemm.panel_count(); ++panel) {
      for (int64_t c = 0; c < g_.in_channels; ++c, w += gemm.panel_width())
        kernels_.rescale(w, gemm.panel_width(), gate[c], 0);
    }
  }

  const simd::ReduceKernels& kernels_ = simd::reduce_kernels();
  const WindowGeometry g_;
  const size_t gate_input_;
  LastPrepared last_sample_;
  WorkspaceLayout workspace_;
  ChainMember<IndirectConvolution<float>> convolution_;
  WorkspaceLayout::Part<float> filter_, scaled_line_;
};

bool is_gate(const Problem& problem) {
  return channel_gate_of(problem).has_value();
}

Match match(const Dag& dag) {
  return dag.path({{is_gate}, {is_pointwise_convolution}});
}

KernelPtr create(const Fusion& fusion) {
  const Tensor& filter = fusion[1].constants[1];
  const auto* weights = reinterpret_cast<const float*>(filter.data());
  if (!std::all_of(weights, weights + filter.count(), is_moderate)) return nullptr;
  return std::make_unique<GatedConvolution>(channel_gate_of(fusion[0]).value(), fusion[1]);
}

}  // namespace

FusionRules gated_rules() {
  return {{"Elemwise", "gated", match, create, gated_pays}};
}

}  // namespace graven::dnn::cpu
