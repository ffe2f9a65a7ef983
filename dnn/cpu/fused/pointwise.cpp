#include "dnn/cpu/fused/pointwise.h"

#include <optional>

#include "dnn/cpu/conv/indirect_convolution.h"
#include "dnn/cpu/fused/member.h"
#include "dnn/cpu/fused/separable.h"
#include "dnn/cpu/loops/elemwise.h"
#include "dnn/cpu/ops/concat.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {
namespace {

class PointwiseChain final : public Kernel {
 public:
  PointwiseChain(const Problem* concat, const Problem* elemwise, const Problem& convolution)
      : channels_(convolution.inputs[0].shape.back()) {
    size_t next_input = 0;
    if (concat != nullptr) concat_.emplace(*concat, next_input, workspace_);
    if (elemwise != nullptr) elemwise_.emplace(*elemwise, next_input, workspace_);
    convolution_.emplace(convolution, next_input, workspace_, best_product(convolution));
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
    ElemwiseProgram::Cursor cursor(elemwise_->kernel, own, thread);
    const auto positions_of = [&](Range some) { return Range{some.begin * channels_, some.end * channels_}; };
    if (!concat_) return cursor.compute(positions_of(rows), out);
    concat_->kernel.copy(call, rows, out, [&](Range few, void* joined) {
      cursor.compute(positions_of(few), joined, static_cast<float*>(joined));
    });
  }

  const int64_t channels_;
  WorkspaceLayout workspace_;
  std::optional<ChainMember<ConcatRows>> concat_;
  std::optional<ChainMember<ElemwiseProgram>> elemwise_;
  std::optional<ChainMember<IndirectConvolution<float>>> convolution_;
  WorkspaceLayout::Part<float> rows_;
};

bool joins_channels(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  return problem.op == "Concat" && y.dtype == DType::Float32 && y.rank() == 4 && y.count() > 0 &&
         ConcatRows(problem).row_count() * y.shape[3] == y.count();
}

bool is_elemwise(const Problem& problem) {
  return (problem.op == "Elemwise" || problem.op == "FusedElemwise") && is_plain_float32(problem) &&
         ElemwiseProgram::supports(problem);
}

}  // namespace

Fusion fuse_pointwise_chain(std::span<const Problem> chain) {
  size_t at = 0;
  const Problem* concat = joins_channels(chain[0]) ? &chain[at++] : nullptr;
  const Problem* elemwise = is_elemwise(chain[at]) ? &chain[at++] : nullptr;
  if (at == 0 || at == chain.size() || !is_pointwise_convolution(chain[at]) ||
      chain[0].outputs[0] != chain[at].inputs[0])
    return {};
  if (chain[at].inputs[0].bytes() <= cache_sizes().level2 / (concat != nullptr ? 4 : 1)) return {};
  // The wider tensors of a separable chain matter more.
  if (at + 1 < chain.size() && fuse_separable_chain(chain.subspan(at)).kernel) return {};
  static constexpr Algorithm kAlgorithm{.op = "ConvBias", .name = "pointwise"};
  return {at + 1, &kAlgorithm, std::make_unique<PointwiseChain>(concat, elemwise, chain[at])};
}

}  // namespace graven::dnn::cpu
