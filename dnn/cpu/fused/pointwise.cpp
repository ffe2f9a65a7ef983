
#include <optional>

#include "dnn/cpu/conv/indirect_convolution.h"
#include "dnn/cpu/conv/select.h"
#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/fused/member.h"
#include "dnn/cpu/loops/fused_loop.h"
#include "dnn/cpu/ops/concat.h"

namespace graven::dnn::cpu {
namespace {

class PointwiseChain final : public Kernel {
 public:
  PointwiseChain(const Problem* concat, const Problem* elemwise, const Problem& convolution)
      : channels_(convolution.inputs[0].shape.back()) {
    size_t next_input = 0;
    if (concat != nullptr) concat_.emplace(*concat, next_input, workspace_);
    if (elemwise != nullptr) elemwise_.emplace(*elemwise, next_input, workspace_);
    convolution_.emplace(convolution, next_input, workspace_, micro_kernel_for(convolution));
    rows_ = workspace_.add<float>(convolution_->kernel.gemm().max_task_rows() * channels_,
                                  threads_of(convolution));
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  void prepare(Weights& weights, Stream& stream) override { convolution_->prepare(weights, stream); }

  void run(const Call& call) override {
    convolution_->kernel.run_on(convolution_->share_of(call), [&](Range rows, int thread, bool repeats) {
      if (!repeats) make_rows(call, thread, rows);
      return rows_.in(call, thread);
    });
  }

 private:
  void make_rows(const Call& call, int thread, Range rows) const {
    float* out = rows_.in(call, thread);
    if (!elemwise_) return concat_->kernel.copy(call, rows, out, [](Range, void*) {});
    const Call own = elemwise_->share_of(call);
    TileCursor cursor = elemwise_->kernel.cursor(own, thread);
    const auto positions_of = [&](Range some) { return Range{some.begin * channels_, some.end * channels_}; };
    if (!concat_) return cursor.compute(positions_of(rows), out, /*in_place=*/false);
    concat_->kernel.copy(call, rows, out, [&](Range few, void* joined) {
      cursor.compute(positions_of(few), joined, /*in_place=*/true);
    });
  }

  const int64_t channels_;
  WorkspaceLayout workspace_;
  std::optional<ChainMember<ConcatRows>> concat_;
  std::optional<ChainMember<FusedLoop>> elemwise_;
  std::optional<ChainMember<IndirectConvolution<float>>> convolution_;
  WorkspaceLayout::Part<float> rows_;
};

bool joins_channels(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  return problem.is<op::Concat>() && y.dtype == DType::Float32 && y.rank() == 4 && y.count() > 0 &&
         ConcatRows(problem).row_count() * y.shape[3] == y.count();
}

bool is_elemwise(const Problem& problem) {
  return problem.is<op::Elemwise, op::FusedElemwise>() && is_plain_float32(problem);
}

// A joined tensor that broadcasts has other rows than the convolution reads.
template <auto... kBefore>
Match match(const Dag& dag) {
  Match found = dag.path({Dag::Link{kBefore}..., {is_pointwise_convolution}});
  if (!found || dag[dag.root()].outputs[0] != dag[found.nodes.back()].inputs[0]) return {};
  return opens_separable(dag, found.nodes.back()) ? Match() : found;
}

KernelPtr create(const Fusion& fusion) {
  const Problem* concat = fusion[0].is<op::Concat>() ? &fusion[0] : nullptr;
  const Problem& before_last = fusion[fusion.parts.size() - 2];
  return std::make_unique<PointwiseChain>(concat, &before_last == concat ? nullptr : &before_last,
                                          fusion.parts.back());
}

}  // namespace

FusionRules pointwise_rules() {
  return {{"Concat", "pointwise", match<joins_channels, is_elemwise>, create, pointwise_pays},
          {"Concat", "pointwise", match<joins_channels>, create, pointwise_pays},
          {"Elemwise", "pointwise", match<is_elemwise>, create, pointwise_pays},
          {"FusedElemwise", "pointwise", match<is_elemwise>, create, pointwise_pays}};
}

}  // namespace graven::dnn::cpu
